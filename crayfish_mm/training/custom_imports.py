"""Importing the modules that register a user's own components.

Importing a module runs it. A config is the user's own Python, so what it names is imported and, from then on, trusted.
A checkpoint may come from anyone, so what it names is imported only if it is trusted: the same files in the same place.
"""

import hashlib
import sys
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

from pydantic import Field

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import cache_folder
from crayfish_mm.config import Section


class CustomImports(Section):
    """Modules are looked for among what is installed, then in `folder`, then in the current folder."""

    imports: list[str] = Field(default_factory=list)
    allow_failed_imports: bool = False
    folder: str | None = None

    def load(self) -> None:
        """Import what a config names."""
        for name, spec in self._found().items():
            self._import(name, self._folders())
            with suppress(OSError):  # Without the record, a checkpoint asks for `crayfish trust`.
                _trust(name, spec)

    def load_trusted(self, model: Path) -> None:
        """Import what the checkpoint `model` names. A module that the program has imported itself needs no trust."""
        found = {name: spec for name, spec in self._found().items() if name not in sys.modules}
        for name, spec in found.items():
            if not _record(name, spec).exists():
                raise CrayfishError(
                    f"{model} asks to run the Python module {name!r} ({_place(spec)}), which no run on this machine "
                    f"has used in its present form. It was not run. If you trust it: crayfish trust {model}"
                )
        for name, spec in found.items():
            self._import(name, [each for each in self._folders() if Path(each) == _place(spec).parent])

    def trust(self) -> dict[str, Path]:
        """Let checkpoints import these modules, without running them now. Returns where each one is."""
        found = self._found()
        for name, spec in found.items():
            _trust(name, spec)
        return {name: _place(spec) for name, spec in found.items()}

    def _folders(self) -> list[str]:
        # Folders only: Python also imports from zip files, and a checkpoint is one.
        folders = (Path(each) for each in (self.folder, ".") if each)
        return list(dict.fromkeys(str(folder.resolve()) for folder in folders if folder.is_dir()))

    def _found(self) -> dict[str, ModuleSpec]:
        """Each module's top package. Finding one runs no code, as finding a submodule would."""
        found = {}
        for name in self.imports:
            top, spec = name.partition(".")[0], None
            with suppress(ImportError, ValueError):  # The name is empty, or is that of the running script.
                spec = find_spec(top) or PathFinder.find_spec(top, self._folders())
            if spec:
                found[name] = spec
            elif name not in sys.modules:
                self._fail(f"No module named {top!r}")
        return found

    def _import(self, name: str, folders: list[str]) -> None:
        sys.path += [folder for folder in folders if folder not in sys.path]
        try:
            import_module(name)
        except ImportError as error:
            self._fail(str(error))

    def _fail(self, reason: str) -> None:
        if not self.allow_failed_imports:
            raise CrayfishError(f"custom_imports: {reason}. Looked on PYTHONPATH and in {', '.join(self._folders())}")


def _place(spec: ModuleSpec) -> Path:
    """A module's file, or a package's folder."""
    return Path(next(iter(spec.submodule_search_locations or ()), None) or spec.origin or spec.name)


def _record(name: str, spec: ModuleSpec) -> Path:
    """The file whose presence says that this code is trusted."""
    folders = spec.submodule_search_locations or ()
    files = [_place(spec), *(file for folder in folders for file in sorted(Path(folder).rglob("*.py")))]
    contents = [(str(file), hashlib.sha256(file.read_bytes()).hexdigest()) for file in files if file.is_file()]
    return cache_folder("trusted-code") / hashlib.sha256(repr((name, contents)).encode()).hexdigest()


def _trust(name: str, spec: ModuleSpec) -> None:
    record = _record(name, spec)
    record.parent.mkdir(parents=True, exist_ok=True)
    record.write_text(f"{name} {_place(spec)}\n", encoding="utf-8", errors="replace")
