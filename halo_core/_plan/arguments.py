"""`--input` and `--expected_output` as IREE's tools spell them, turned into a case's values."""

import re
from collections.abc import Container, Sequence
from pathlib import Path

from halo_core._build import npy
from halo_core._values.artifacts import Artifact, File, Generated, Tensor, Value
from halo_core._values.cases import Storage
from halo_core._values.errors import UsageError
from halo_core._values.tensor_types import TensorType

NOTHING = ("(ignored)", "(null)")
_CPUS = {"local-task": "cpu", "local-sync": "cpu-sync"}
# A plus before a number is its sign.
_FROM_FILE = re.compile(
    r"(?:(&?)([^=@]+)=)?([@*]|\+(?!(?:[-+.\deE]+|inf)(?:[\s,]|$)))(.+)", re.DOTALL
)


def path(text: str) -> Path:
    """Expand `~`, which a shell leaves alone in the middle of a word."""
    return Path(text.strip()).expanduser()


def unquoted(text: str) -> str:
    """Drop the quotes that no shell has removed, as in a flag file."""
    text = text.strip()
    return text[1:-1].strip() if text[:1] in ("'", '"') and text[-1] == text[0] else text


def device(text: str, known: Container[str]) -> str:
    """Return halo's name for a `--device` of IREE's, such as `local-task` or `hip://1`."""
    if text in known or not (found := re.fullmatch(r"([\w-]+)(?:://([\w-]*))?", text.strip())):
        return text
    return _CPUS.get(found[1]) or found[1] + (f":{found[2]}" if found[2] else "")


def values(texts: Sequence[str]) -> list[Value]:
    """Return the values of one flag. `@` reads from a file's start, and `+` and `*` read on."""
    parsed = [(text, _FROM_FILE.fullmatch(text)) for text in map(unquoted, texts)]
    # Where each file that holds several values has been read to.
    ends = {path(found[4]): 0 for _, found in parsed if found and found[3] != "@"}
    raw: set[Path] = set()
    listed: list[Value] = []
    for text, found in parsed:
        if not found:
            listed.append(_literal(text))
            continue
        storage, type, mode, file = found[1], found[2], found[3], path(found[4])
        parts: Sequence[Artifact] = [File(file)]
        if file in ends:
            spans = _spans(file, 0 if mode == "@" else ends[file], type, takes_all=mode == "*")
            parts = [_part(file, start, end) for start, end in spans]
            ends[file] = spans[-1][1] if spans else ends[file]
            raw |= {file} if type else set()
        listed += [(Storage if storage else Tensor)(type, p) if type else p for p in parts]
    for file in raw:
        if (size := file.stat().st_size) != ends[file]:
            raise UsageError(f"{file} has the wrong length: {size} bytes, not {ends[file]}.")
    return listed


def element(value: Value) -> str:
    """Return the element type of one of `values`, as far as it says."""
    if isinstance(value, Tensor):
        return TensorType.parse(value.type).element
    if isinstance(value, str):
        if found := re.match(r"(?:\d+x)*([a-z]+\d\w*)", value):
            return found[1]
        return "i64" if value.lstrip("+-").isdecimal() else "f32"
    file, start = value, 0
    if isinstance(value, Generated):
        file, start = value.params["file"], value.params["start"]
    assert isinstance(file, File)
    if not (header := npy.header(file.path, start) if file.path.is_file() else None):
        return "f32"  # Reading it will say what is wrong.
    return "bf16" if header.is_opaque and header.width == 2 else f"{header.kind}{8 * header.width}"


def _literal(text: str) -> str:
    if text.endswith((".npy", ".bin")) and "=" not in text:
        raise UsageError(f"a file is given with @ before it: @{text}")
    return NOTHING[1] if text in NOTHING else text


def _spans(file: Path, start: int, type: str | None, *, takes_all: bool) -> list[tuple[int, int]]:
    if not file.is_file():
        raise UsageError(f"{file} does not exist.")
    if type:
        return [(start, start + TensorType.parse(type).nbytes)]
    spans = [span for span in npy.spans(file) if span[0] >= start]
    if not spans and not takes_all:
        raise UsageError(f"{file} holds fewer arrays than are read from it.")
    return spans if takes_all else spans[:1]


def _part(file: Path, start: int, end: int) -> Generated:
    params = {"file": File(file), "start": start, "end": end, "name": f"part{file.suffix}"}
    return Generated("halo_core._build.slices:write", params)
