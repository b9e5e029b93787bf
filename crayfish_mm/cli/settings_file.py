"""A YAML file that stands in for a command's options."""

import argparse
from pathlib import Path

from crayfish_mm.common.errors import CrayfishError, suggest

_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def read_settings(path: Path, parser: argparse.ArgumentParser) -> dict[str, object]:
    """Each key is an option without its dashes. Paths are relative to the file."""
    from crayfish_mm.common.text import describe, read_yaml

    actions = {action.dest: action for action in parser._actions if action.option_strings}
    del actions["help"], actions["settings"]
    try:
        if not isinstance(written := read_yaml(path), dict):
            raise ValueError("it must hold a setting on each line, such as `trigger: 0.5`")
        settings: dict[str, object] = {}
        for key, value in written.items():
            if not (action := actions.get(name := key.strip("-").lower().replace("-", "_"))):
                raise ValueError(f"unknown setting {key!r}. {suggest(name, actions)}")
            if name in settings:
                raise ValueError(f"{key} is set twice")
            settings[name] = _value(action, value, path.parent)
    except (ValueError, OSError) as error:
        raise CrayfishError(f"{path}: {describe(error)}") from None
    return settings


def _value(action: argparse.Action, written: object, folder: Path) -> object:
    several = action.nargs == "+" or (isinstance(action.nargs, int) and action.nargs > 1)
    words: list = written if several and isinstance(written, list) else [written]
    try:
        if action.nargs == 0:
            return _SWITCHES[str(written).lower()]
        if not all(word and isinstance(word, str) for word in words) or (
            isinstance(action.nargs, int) and len(words) != action.nargs
        ):
            raise ValueError
        convert = action.type if callable(action.type) else str
        values = [folder / Path(word).expanduser() if convert is Path else convert(word) for word in words]
        if action.choices and values[0] not in action.choices:
            raise ValueError
    except (ValueError, KeyError):
        # The value is not quoted, since it may be an address with a password.
        wanted = "true or false" if action.nargs == 0 else " or ".join(action.choices or ()) or str(action.metavar)
        raise ValueError(f"{action.dest} must be written as {wanted}; see --help") from None
    return values if several else values[0]
