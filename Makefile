PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# The tests train tiny networks, for which two processes are quicker than two threads.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: demo test test-slow starter install

demo: install
	$(BIN)/crayfish demo $(if $(WORK_DIR),--work-dir "$(WORK_DIR)")

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(PYTEST)

test-slow: install
	$(PYTEST) -m slow

starter: install
	$(BIN)/python tools/starter.py "$(CRAYFISH_DATA)" work_dirs/starter

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
