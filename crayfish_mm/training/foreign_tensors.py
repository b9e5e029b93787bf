"""Reading the tensors of a checkpoint that another program wrote, without running anything that it names."""

import pickle
import pickletools
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from crayfish_mm.common.errors import CrayfishError

_STORAGE_TYPES = {
    "FloatStorage": torch.float32, "DoubleStorage": torch.float64, "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16, "LongStorage": torch.int64, "IntStorage": torch.int32,
    "ShortStorage": torch.int16, "CharStorage": torch.int8, "ByteStorage": torch.uint8, "BoolStorage": torch.bool,
}  # fmt: skip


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
    """The model's tensors by name, from a safetensors file or from what `torch.save` wrote."""
    if not path.is_file():
        raise CrayfishError(f"{path}: no such weights file")
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        contents = _read_zipped(path) if zipfile.is_zipfile(path) else _read_unzipped(path)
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


def _stand_in(name: str) -> Any:
    return _plain_dictionary if name.lower().endswith("dict") else _Skipped


def _read_zipped(path: Path) -> Any:
    """torch's weights-only reader refuses a whole file for one object that it does not know.

    So it is told that every name in the file means an empty stand-in. It looks up its own list, which rebuilds
    tensors, before those.
    """
    with zipfile.ZipFile(path) as archive:
        names = set(_names(archive.open(next(name for name in archive.namelist() if name.endswith("/data.pkl")))))
    with torch.serialization.safe_globals([(_stand_in(name), name) for name in names]):
        return torch.load(path, map_location="cpu", weights_only=True)


def _read_unzipped(path: Path) -> Any:
    """The format from before torch 1.6, in which MMDetection publishes its models. torch's safe reader refuses it.

    It is five pickles (three headers, the contents and a list of keys), and then each key's length and numbers.
    """
    storages: dict[str, Tensor] = {}
    with path.open("rb") as file:
        *_, contents, keys = (_TensorsOnly(file, storages, path.stat().st_size).load() for _ in range(5))
        if sorted(keys) != sorted(storages):
            raise ValueError("some tensors have no numbers")
        for key in keys:
            (length,), storage = struct.unpack("<q", file.read(8)), storages[key]
            if length != len(storage) or file.readinto(storage.view(torch.uint8).numpy().data) != storage.nbytes:
                raise ValueError("a tensor is cut short")
    return contents


class _TensorsOnly(pickle.Unpickler):
    """It imports nothing. Its tensors are views of `storages`, which are yet to be filled, up to `room` bytes."""

    def __init__(self, file: IO[bytes], storages: dict[str, Tensor], room: int) -> None:
        super().__init__(file)
        self._storages, self._room = storages, room

    def find_class(self, module: str, name: str) -> Any:
        if name == "_rebuild_tensor_v2":
            return lambda storage, offset, shape, strides, *_: torch.as_strided(storage, shape, strides, offset)
        if name == "_rebuild_parameter":
            return lambda tensor, *_: tensor
        return _STORAGE_TYPES.get(name) or _stand_in(name)

    def persistent_load(self, reference: Any) -> Tensor:
        _, dtype, key, _, length, _ = reference
        if key not in self._storages:
            self._room -= length * dtype.itemsize
            if self._room < 0:
                raise ValueError("the tensors are larger than the file")
            self._storages[key] = torch.empty(length, dtype=dtype)
        return self._storages[key]


def _names(stream: IO[bytes]) -> Iterator[str]:
    """The classes and functions that one pickle refers to. `genops` only lists its instructions."""
    for instruction, argument, _ in pickletools.genops(stream):
        if instruction.name == "GLOBAL":
            yield str(argument).replace(" ", ".").replace("__builtin__.", "builtins.").replace("copy_reg.", "copyreg.")
