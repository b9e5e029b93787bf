"""Reading MMEngine configs, and checking their sections against typed schemas."""

import ast
import os
import pprint
import re
from collections.abc import Mapping
from functools import reduce
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.common.files import PathLike, replacing
from crayfish_mm.mmdet_config.translate import has_their_keys, translate

_ARGUMENT_KEYS = {
    "data": "data.root",
    "epochs": "schedule.epochs",
    "img_size": "data.img_size",
    "batch_size": "data.batch_size",
}


class Section(BaseModel):
    """Settings whose keys are all known: any other is an error that names the nearest."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(str(key), cls.model_fields)}")
        return values


def parse[S: Section](schema: type[S], values: Mapping[str, Any]) -> S:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        # Where a key may have several types, pydantic adds the one that it tried, such as `constrained-int`.
        keys = [key for key in map(str, first["loc"]) if key not in ("bool", "constrained-int")]
        where = ".".join(["config", *keys])
        if first["type"] == "value_error":
            raise CrayfishError(f"{where}: {first['ctx']['error']}") from None
        found = "" if first["type"] == "missing" else f", not {first['input']!r}"
        raise CrayfishError(f"{where}: {first['msg']}{found}") from None


def shipped_configs() -> Path:
    """The `configs` folder: beside the package in a checkout, inside it in a wheel."""
    package = Path(__file__).parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def find_config(path: PathLike) -> Path:
    """`path` itself, or the file that `crayfish_mm::...`, `mmdet::...` or a `configs/...` that is not here names."""
    name = Path(path).as_posix()
    if Path(path).is_file():
        return Path(path)
    if name.startswith("mmdet::"):
        prefix, root = "mmdet::", _mmdet_configs()
    else:
        prefix, root = "crayfish_mm::" if name.startswith("crayfish_mm::") else "configs/", shipped_configs()
    if name.startswith(prefix) and (file := root / name.removeprefix(prefix)).is_file():
        return file
    # In MMDetection's own tree, a base is written as ../mask_rcnn/NAME.py.
    if (_mmdet_configs() / (tail := re.sub(r"^(\.\./|.*configs/)+", "", name))).is_file():
        raise CrayfishError(f"{path}: no such config. For MMDetection's own, write 'mmdet::{tail}'")
    hint = suggest(name, (f"{prefix}{file.relative_to(root).as_posix()}" for file in root.glob("[!_]*/*.py")))
    raise CrayfishError(f"{path}: no such config. {hint if len(hint) < 4000 else f'They are in {root}'}")


def _mmdet_configs() -> Path:
    package: Any = find_spec("mmdet")
    return Path(package.origin).parent / ".mim" / "configs"


def _read_with_bases(file: Path) -> dict[str, Any]:
    """MMEngine knows only the packages of its own family, so while it reads, our look-up for bases replaces its own."""
    from unittest.mock import patch

    from mmengine import Config

    theirs = Config._get_cfg_path

    def find_base(base: str, child: str) -> tuple[str, str | None]:
        package, is_external, _ = base.partition("::")
        if is_external and package not in ("mmdet", "crayfish_mm"):
            return theirs(base, child)
        if (beside := Path(child).parent / base).is_file():
            return str(beside), None
        return str(find_config(base)), "mmdet" if package == "mmdet" else None

    with patch.object(Config, "_get_cfg_path", staticmethod(find_base)):
        return Config.fromfile(file, import_custom_modules=False, lazy_import=False).to_dict()


def load_config(
    path: PathLike, overrides: Mapping[str, Any] | None = None, *later: Mapping[str, Any]
) -> dict[str, Any]:
    """A config as plain values, with `_base_` resolved and dotted `overrides` applied, and then any `later` ones.

    Top-level names that start with an underscore are the file's own variables and are left out. `custom_imports`
    gets the `folder` that its modules lie in, the file's or else the current one, so that a checkpoint finds them too.
    """
    file = find_config(path)
    try:
        values = _read_with_bases(file)
    except Exception as error:  # A config is the user's Python, and can raise anything.
        raise CrayfishError(f"{file}: not a readable config: {error}") from error
    values = resolve({key: value for key, value in values.items() if not key.startswith("_")}, overrides or {}, *later)
    if isinstance(custom := values.get("custom_imports"), dict) and isinstance(names := custom.get("imports"), list):
        tops = {str(name).partition(".")[0] for name in names}
        folders = (each for each in (file.resolve().parent, Path.cwd()) if tops & {p.stem for p in each.iterdir()})
        if folder := next(folders, None):
            values["custom_imports"] = {"folder": str(folder), **custom}
    return values


def resolve(values: Mapping[str, Any], *rounds: Mapping[str, Any]) -> dict[str, Any]:
    """A config with each round of dotted overrides applied. MMDetection's keys are translated into ours."""
    overrides = {key: value for changes in rounds for key, value in changes.items()}
    if not has_their_keys(values, overrides):
        return reduce(override, rounds, dict(values))
    try:
        return translate(values, overrides, override)
    except (AttributeError, KeyError, TypeError, ValueError) as error:  # Its values have no schema to check them by.
        raise CrayfishError(f"the MMDetection config lacks a key or has a wrong kind of value: {error!r}") from error


def with_arguments(cfg_options: Mapping[str, Any] | None, **arguments: Any) -> dict[str, Any]:
    """`cfg_options`, and the config keys that a command's or a function's short arguments stand for.

    An argument of None was not given.
    """
    given = {_ARGUMENT_KEYS.get(name, name): value for name, value in arguments.items() if value is not None}
    values = {**(cfg_options or {}), **given}
    return {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in values.items()}


def override(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A copy with dotted keys set. A number indexes a list; a new `type` drops the old component's arguments."""
    result = dict(values)
    for dotted, value in sorted(overrides.items(), key=lambda item: (item[0].count("."), not item[0].endswith("type"))):
        result = _with_value(result, dotted.split("."), value, dotted)
    return result


def _with_value(node: Any, keys: list[str], value: Any, dotted: str) -> Any:
    if not keys:
        return value
    key, *rest = keys
    if isinstance(node, list | tuple) and key.isdigit() and int(key) < len(node):
        return [_with_value(item, rest, value, dotted) if i == int(key) else item for i, item in enumerate(node)]
    if node is None or (keys == ["type"] and isinstance(node, dict) and node.get("type") != value):
        node = {}
    if not isinstance(node, dict):
        raise CrayfishError(f"cannot set {dotted}: there is no {key!r} in {node!r}")
    return {**node, key: _with_value(node.get(key), rest, value, dotted)}


def save_config(path: Path, values: Mapping[str, Any]) -> None:
    """Write a config file that needs no base."""
    lines = [f"{key} = {pprint.pformat(value, width=110, sort_dicts=False)}\n" for key, value in values.items()]
    with replacing(path) as partial:
        partial.write_text("".join(lines), encoding="utf-8")


def read_saved_config(path: Path) -> dict[str, Any]:
    """Read what `save_config` wrote without running it, since a work directory may come from anyone."""
    try:
        lines: Any = ast.parse(path.read_bytes()).body
        return {line.targets[0].id: ast.literal_eval(line.value) for line in lines}
    except (OSError, SyntaxError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise CrayfishError(f"{path}: not a run's saved config, which holds plain values only") from error
