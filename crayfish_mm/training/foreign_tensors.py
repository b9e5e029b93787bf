"""Reading the tensors of a checkpoint that another program wrote, without running anything that it names."""

import pickletools
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from crayfish_mm.common.errors import CrayfishError


class _Skipped:
    """Stands in for an object that is no tensor, such as MMEngine's HistoryBuffer or a numpy array."""

    def __new__(cls, *args: Any) -> "_Skipped":
        return object.__new__(cls)

    def __setstate__(self, state: Any) -> None:
        """Its contents are of no use here."""


def _plain_dictionary(*args: Any) -> OrderedDict[Any, Any]:
    """Stands in for a kind of dictionary, such as ConfigDict, since torch fills in only the kinds that it knows."""
    return OrderedDict()


def read_tensors(path: Path) -> dict[str, Tensor]:
    """The model's tensors by name, from a safetensors file or from what `torch.save` wrote.

    torch's weights-only reader refuses a whole file for one object that it does not know. So it is told that every
    name in the file means an empty stand-in. It looks up its own list, which rebuilds tensors, before those.
    """
    if not path.is_file():
        raise CrayfishError(f"{path}: no such weights file")
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        names = set(_names_in_file(path))
        stand_ins: list[Any] = [
            (_plain_dictionary if name.lower().endswith("dict") else _Skipped, name) for name in names
        ]
        with torch.serialization.safe_globals(stand_ins):
            contents = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # What the readers raise depends on the bytes that they trip over.
        raise CrayfishError(f"{path}: damaged, or not a checkpoint whose tensors can be read safely") from error
    for key in ("state_dict", "model"):
        if isinstance(contents, Mapping) and isinstance(contents.get(key), Mapping):
            contents = contents[key]
    items = contents.items() if isinstance(contents, Mapping) else ()
    # A model that was saved while it was wrapped for several GPUs has this prefix.
    tensors = {str(name).removeprefix("module."): value for name, value in items if isinstance(value, Tensor)}
    if not tensors:
        raise CrayfishError(f"{path} holds no state_dict of tensors")
    return tensors


def _names_in_file(path: Path) -> Iterator[str]:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            yield from _names(archive.open(next(name for name in archive.namelist() if name.endswith("/data.pkl"))))
        return
    with path.open("rb") as file:  # Before torch 1.6, three short headers came first.
        for _ in range(4):
            yield from _names(file)


def _names(stream: IO[bytes]) -> Iterator[str]:
    """The classes and functions that one pickle refers to. `genops` only lists its instructions."""
    for instruction, argument, _ in pickletools.genops(stream):
        if instruction.name == "GLOBAL":
            yield str(argument).replace(" ", ".").replace("__builtin__.", "builtins.").replace("copy_reg.", "copyreg.")
