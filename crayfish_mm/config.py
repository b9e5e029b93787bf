"""Reading MMEngine configs, and checking their sections against typed schemas."""

import ast
import os
import pprint
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.common.files import PathLike, replacing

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


S = TypeVar("S", bound=Section)


def parse(schema: type[S], values: Mapping[str, Any]) -> S:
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
    """`path` itself or, for a `configs/...` path that is not here, the shipped file."""
    path, root = Path(path), shipped_configs()
    shipped = {f"configs/{file.relative_to(root).as_posix()}": file for file in root.glob("[!_]*/*.py")}
    if path.is_file():
        return path
    if path.as_posix() in shipped:
        return shipped[path.as_posix()]
    raise CrayfishError(f"{path}: no such config. {suggest(path.as_posix(), shipped)}")


def load_config(path: PathLike, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """A config as plain values, with `_base_` resolved and dotted `overrides` applied.

    Top-level names that start with an underscore are the file's own variables and are left out. `custom_imports`
    gets the `folder` that its modules lie in, the file's or else the current one, so that a checkpoint finds them too.
    """
    from mmengine import Config

    file = find_config(path)
    try:
        values = Config.fromfile(file, import_custom_modules=False, lazy_import=False).to_dict()
    except Exception as error:  # A config is the user's Python, and can raise anything.
        raise CrayfishError(f"{file}: not a readable config: {error}") from error
    values = override({key: value for key, value in values.items() if not key.startswith("_")}, overrides or {})
    if isinstance(custom := values.get("custom_imports"), dict) and isinstance(names := custom.get("imports"), list):
        tops = {str(name).partition(".")[0] for name in names}
        folders = (each for each in (file.resolve().parent, Path.cwd()) if tops & {p.stem for p in each.iterdir()})
        if folder := next(folders, None):
            values["custom_imports"] = {"folder": str(folder), **custom}
    return values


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
