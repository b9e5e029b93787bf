"""The settings that name a user's folders, files and accounts. They stay out of model files, which get shared."""

from collections.abc import Mapping
from typing import Any

HIDDEN = "(not stored)"

# What stands in each one's place. Where it matters that there was a value, that is `HIDDEN`.
_STAND_INS: dict[str, Any] = {
    "data.root": None,
    "data.read.exclude": [],
    "data.read.files": [],
    "data.split.file": None,
    "data.split.table": HIDDEN,
    "work_dir": None,
    "load_from": HIDDEN,
    "teacher": HIDDEN,
    "custom_imports.folder": None,
    "callbacks": [],
    "loggers": [],
}
_WEIGHTS_KEYS = ("pretrained", "checkpoint")
_BUILT_IN = {
    "data.root": ("sample", "sample-sex", "sample-varied"),
    "load_from": ("starter",),
    "teacher": ("starter", "auto"),
}


def separate_private(config: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The config as it may be shared, and the values that were taken out of it, by dotted key."""
    private: dict[str, Any] = {}

    def shared(node: Any, keys: tuple[str, ...]) -> Any:
        dotted = ".".join(keys)
        names_weights = isinstance(node, str) and keys[0] == "model" and keys[-1] in _WEIGHTS_KEYS
        if names_weights or dotted in _STAND_INS:
            if not node or node == HIDDEN or node in _BUILT_IN.get(dotted, ()):
                return node
            private[dotted] = node
            return _STAND_INS.get(dotted, HIDDEN)
        if isinstance(node, Mapping):
            return {key: shared(value, (*keys, str(key))) for key, value in node.items()}
        return node

    return shared(config, ()), private
