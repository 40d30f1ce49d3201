"""The weights that a module declares, against those that files hold.

IREE accepts in silence a parameter that is too long, of another type, or given twice.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from halo_core._system.process import Supervisor
from halo_core._values.errors import UsageError
from halo_core._values.tensor_types import ELEMENTS, TensorType
from halo_core._values.toolchain import Toolchain

if TYPE_CHECKING:
    from halo_core._ir import Op

FORMATS = (".irpa", ".safetensors", ".gguf")
_HEADER_LIMIT = 100 << 20


class Held(NamedTuple):
    key: str
    nbytes: int
    # Only .safetensors files say these.
    dtype: str | None = None
    shape: tuple[int, ...] = ()


def declared(source: "Op", *, packed: bool = False) -> Iterator[tuple[str, str, TensorType]]:
    """Yield the scope, key and type of each parameter.

    With `packed`, those of types such as i4 come too, each as the bytes that it takes.
    """
    from halo_core._ir import attributes

    texts = (text for op in source.walk() for text in (op.properties | op.annotations).values())
    for found in (attributes.decode(text) for text in texts if ".parameter.named<" in text):
        if not isinstance(found, attributes.Parameter) or not found.type.is_tensor:
            continue
        type = TensorType(found.type.shape, found.type.element)
        if type.element in ELEMENTS:
            yield found.scope, found.key, type
        elif packed and (bits := re.search(r"\d+", type.element)):
            yield found.scope, found.key, TensorType((-(-type.size * int(bits[0]) // 8),), "ui8")


def held(supervisor: Supervisor, toolchain: Toolchain, path: Path, name: str) -> list[Held]:
    if path.suffix not in FORMATS:
        raise UsageError(f"{name}: IREE knows weights by their ending, {' or '.join(FORMATS)}.")
    if path.suffix == ".safetensors":
        return _safetensors(path, name)
    done = supervisor.run([toolchain.tool("iree-dump-parameters"), f"--parameters=all={path}"])
    if done.status:
        raise UsageError(f"{name} is not a whole {path.suffix} file.\n{done.stderr}")
    rows = re.findall(r"\| +(\d+) \| `(.*)`$", done.stdout, re.M)
    return [Held(key, int(length)) for length, key in rows]


def _safetensors(path: Path, name: str) -> list[Held]:
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            if length > _HEADER_LIMIT:
                raise ValueError("it has no header within the limit of 100 MiB")
            pairs = json.loads(file.read(length), object_pairs_hook=list)
        found = []
        for key, fields in ((key, dict(rest)) for key, rest in pairs if key != "__metadata__"):
            start, end = fields["data_offsets"]
            if 8 + length + end > path.stat().st_size:
                raise ValueError(f"it ends before {key} does")
            found.append(Held(key, end - start, fields["dtype"], tuple(fields["shape"])))
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{name} is not a whole .safetensors file: {error}.") from None
    return found


def check(
    wanted: Sequence[tuple[str, str, TensorType]],
    files: Mapping[str, Sequence[tuple[str, Sequence[Held]]]],
) -> None:
    """Refuse weights that do not fit. `files` gives, by scope, each file's name and contents."""
    index: dict[tuple[str, str], tuple[str, Held]] = {}
    for scope, contents in files.items():
        for name, weight in ((name, weight) for name, weights in contents for weight in weights):
            if first := index.get((scope, weight.key)):
                raise UsageError(f"the weight {weight.key} is given twice: {first[0]} and {name}.")
            index[scope, weight.key] = name, weight
    for scope, key, type in wanted:
        if (scope, key) not in index:
            continue  # The compiler may have dropped it; if not, the runtime says so.
        name, weight = index[scope, key]
        if weight.nbytes != type.nbytes or not _same_type(weight, type):
            has = f"{weight.dtype} {list(weight.shape)}, " if weight.dtype else ""
            raise UsageError(
                f"the weight {key} in {name} has the wrong size or type ({has}{weight.nbytes} "
                f"bytes): the module declares {type}, {type.nbytes} bytes."
            )


def _same_type(weight: Held, type: TensorType) -> bool:
    if weight.dtype is None:
        return True
    allowed = {ELEMENTS[type.element].safetensors}
    # Signless integers take either sign, and f8 is often stored as plain bytes.
    if type.element.startswith(("i", "f8")):
        allowed |= {f"{sign}{ELEMENTS[type.element].size * 8}" for sign in "IU"}
    ours, theirs = ([size for size in shape if size != 1] for shape in (type.shape, weight.shape))
    return weight.dtype in allowed and (ours == theirs or min(len(ours), len(theirs)) < 2)
