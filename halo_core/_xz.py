"""The size that an xz file says it unpacks to, which `lzma` does not tell."""

import os
from collections.abc import Iterator
from pathlib import Path

_FRAME = 12  # Bytes in a stream's header, and in its footer.
_LARGEST_INDEX = 1 << 20


def stated_size(path: Path) -> int:
    """From the index at the end of each stream. What cannot be read counts as nothing."""
    total = 0
    with path.open("rb") as file:
        end = file.seek(0, os.SEEK_END)
        while end > 2 * _FRAME:
            file.seek(end - _FRAME)
            footer = file.read(_FRAME)
            length = 4 * (int.from_bytes(footer[4:8], "little") + 1)
            if footer[-2:] != b"YZ" or length > min(_LARGEST_INDEX, end - _FRAME):
                break
            file.seek(end - _FRAME - length)
            count, *sizes = [*_numbers(file.read(length)[1:-4]), 0]
            total += sum(sizes[1 : 2 * count : 2])
            end -= 2 * _FRAME + length + sum(-(-size // 4) * 4 for size in sizes[: 2 * count : 2])
    return total


def _numbers(data: bytes) -> Iterator[int]:
    value = shift = 0
    for byte in data:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80 or shift > 56:
            yield value
            value = shift = 0
