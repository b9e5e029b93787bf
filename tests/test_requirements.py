"""What the package declares is what it imports."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def imported_modules():
    for path in (ROOT / "crayfish_mm").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_every_imported_library_is_declared():
    declared = {canonicalize_name(Requirement(line).name) for line in PROJECT["dependencies"]}
    libraries = {name.partition(".")[0] for name in imported_modules()} - sys.stdlib_module_names - {"crayfish_mm"}
    providers = packages_distributions()
    assert {name for name in libraries if not declared & set(map(canonicalize_name, providers.get(name, ())))} == set()


def test_only_the_pythons_that_resolve_are_promised():
    promised = SpecifierSet(PROJECT["requires-python"])
    assert [minor for minor in range(9, 20) if f"3.{minor}" in promised] == [14]
    assert (ROOT / ".python-version").read_text().strip() in promised
