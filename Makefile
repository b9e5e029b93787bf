PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow install

demo: install
	$(BIN)/crayfish demo $(if $(WORK_DIR),--work-dir "$(WORK_DIR)")

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

test-slow: install
	$(BIN)/pytest -m slow

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
