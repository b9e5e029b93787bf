"""A model file names no folder. The machine that made it remembers them, so `test` and `export` still find the data."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import cache_folder, write_json
from crayfish_mm.config import override, read_saved_config
from crayfish_mm.detection.card import ModelCard, digest
from crayfish_mm.detection.privacy import separate_private


def remember_paths(card: ModelCard) -> None:
    if private := separate_private(card.config)[1]:
        with suppress(OSError):  # Without the record, a command asks for --data.
            write_json(_record(card), private)


def with_paths(card: ModelCard, model: Path) -> ModelCard:
    """`card` with its config's paths, from this machine's record or else from the config.py beside the `model` file."""
    shared, private = separate_private(card.config)
    if private:  # A file of version 1 holds them itself.
        return card
    with suppress(OSError, ValueError):
        return replace(card, config=override(card.config, json.loads(_record(card).read_bytes())))
    with suppress(CrayfishError):
        saved = read_saved_config(model.with_name("config.py"))
        if separate_private(saved)[0] == shared:
            return replace(card, config=saved)
    return card


def _record(card: ModelCard) -> Path:
    return cache_folder("run-paths") / f"{digest(card.run_id)}.json"
