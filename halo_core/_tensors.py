"""Inputs and expected outputs, from each form that a case may give them in."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from halo_core._artifacts import Tensor, Value
from halo_core._errors import UsageError
from halo_core._iree.runtime import file_value
from halo_core._materialise import UNPACKED_LIMIT, Local, local_in, materialise
from halo_core._store import make_key
from halo_core._types import TensorType
from halo_core._workshop import Desk

if TYPE_CHECKING:
    import numpy as np

    Array = np.ndarray[Any, Any]

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_LITERAL_LIMIT = 16 << 30
_CHUNK = 1 << 20


@attrs.frozen
class Raw:
    """A value as IREE can take it: a file of raw elements, or else a short literal."""

    type: TensorType | None  # A bare number has none.
    data: Local | None = None
    literal: str = ""
    # For a sample of a larger result: its positions there, and that result's shape.
    index: Local | None = None
    whole: tuple[int, ...] | None = None

    def argument(self, path: str | None = None) -> str:
        if self.type is None or self.data is None:
            return self.literal
        return file_value(self.type, path or self.data.path)

    @property
    def content(self) -> object:
        return [self.literal, self.type, *(f and f.digest for f in (self.data, self.index))]

    def array(self) -> "Array":
        import numpy as np

        if self.type is None:
            return np.array(_number(self.literal))
        if self.data is None:
            return np.zeros(self.type.shape, self.type.dtype)
        return read_raw(self.data.path, self.type)


def read_raw(path: Path, type: TensorType) -> "Array":
    import numpy as np

    if not type.size:
        return np.empty(type.shape, type.dtype)
    return np.asarray(np.memmap(path, type.dtype, "r", shape=(type.size,))).reshape(type.shape)


def prepare(desk: Desk, value: Value) -> Raw:
    """Conversions are cached, so a warm run needs no NumPy before the function is called."""
    if isinstance(value, str):
        return _literal(desk, value.strip())
    if isinstance(value, Tensor):
        return _raw(materialise(desk, value.data), TensorType.parse(value.type))
    local = materialise(desk, value)
    if local.path.suffix.lower() not in (".npy", ".npz"):
        raise UsageError(
            f"{local.name} is not a .npy file, so it needs a type: "
            '2x4xf32=@FILE on the command line, or Tensor("2x4xf32", ...) in a case.'
        )
    key = make_key("tensor", local.digest, local.path.suffix)
    entry = desk.ensure(key, lambda folder: _convert(local, folder))
    type, data = TensorType.parse(entry.facts["type"]), local_in(entry, "data.bin", local.name)
    if "whole" not in entry.facts:
        return Raw(type, data)
    index = local_in(entry, "index.bin", local.name)
    return Raw(type, data, index=index, whole=tuple(entry.facts["whole"]))


def _raw(local: Local, type: TensorType) -> Raw:
    with local.path.open("rb") as file:
        if file.read(6) == b"\x93NUMPY":
            raise UsageError(
                f"{local.name} is a .npy file, and its header would be read as data. "
                f"Give it without the type {type}: @FILE on the command line."
            )
    if (size := local.path.stat().st_size) != type.nbytes:
        raise UsageError(
            f"{local.name} has the wrong length: {size} bytes, where {type} takes {type.nbytes}."
        )
    return Raw(type, local)


def _convert(local: Local, folder: Path) -> dict[str, Any]:
    """Write a NumPy file's elements in C order and little-endian, whatever order it has."""
    import zipfile

    import numpy as np

    facts: dict[str, Any] = {}
    try:
        if local.path.suffix.lower() == ".npy":
            array = np.lib.format.open_memmap(local.path, "r")
        else:
            with zipfile.ZipFile(local.path) as archive:
                if sum(member.file_size for member in archive.infolist()) > UNPACKED_LIMIT:
                    raise ValueError("it unpacks to more than the limit of 2 GiB.")
            with np.load(local.path) as sample:
                shape, index, array = sample["shape"], sample["index"], sample["values"]
            if index.shape != array.shape or not 0 <= index.min() <= index.max() < shape.prod():
                raise ValueError("its index does not fit its values and shape")
            index.astype("<i8").tofile(folder / "index.bin")
            facts["whole"] = shape.tolist()
        facts["type"] = str(TensorType.of(array))
    except (ValueError, KeyError, EOFError, UsageError, zipfile.BadZipFile) as error:
        raise UsageError(f"{local.name} is not a usable NumPy file: {error}") from None
    np.ascontiguousarray(array, array.dtype.newbyteorder("<")).tofile(folder / "data.bin")
    return facts


def _number(text: str) -> int | float:
    return int(text) if text.lstrip("+-").isdecimal() else float(text)


def _literal(desk: Desk, text: str) -> Raw:
    if _NUMBER.fullmatch(text):
        return Raw(None, literal=text)
    type_text, _, body = text.partition("=")
    type = TensorType.parse(type_text)
    if type.nbytes > _LITERAL_LIMIT:
        raise UsageError(f"{type} takes {type.nbytes:,} bytes; the limit for a literal is 16 GiB.")
    if not (words := re.findall(r"[^\s,\[\]]+", body)):
        desk.warn(f"{type} is given with no data, so it is all zeros.")
        return Raw(type, literal=str(type))
    if len(words) not in (1, type.size):
        raise UsageError(f"{type} takes {type.size} values, or one for all, but has {len(words)}.")

    def write(folder: Path) -> None:
        import numpy as np

        try:
            numbers = [int(word) if type.is_integer else float(word) for word in words]
            values = np.array(numbers, type.dtype)
        except (ValueError, OverflowError) as error:
            raise UsageError(f"a value does not fit {type}: {error}.") from None
        with (folder / "data.bin").open("wb") as out:
            if len(words) > 1:
                out.write(values.tobytes())
                return
            for start in range(0, type.size, _CHUNK):
                out.write(values.tobytes() * min(_CHUNK, type.size - start))

    entry = desk.ensure(make_key("tensor", type, words), write)
    return Raw(type, local_in(entry, "data.bin", str(type)))
