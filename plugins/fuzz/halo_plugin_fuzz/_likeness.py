"""Programs that are a case's own dispatches, with other sizes and types."""

import math
import random
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import halo_core
from halo_core import UsageError
from halo_plugin_fuzz._builder import FLOATS, Builder, Unsuited
from halo_plugin_fuzz._programs import Program

_MOST_DISPATCHES = 200
_SIZES = re.compile(r"(?<=tensor<)[\dx]+|array<i64: .*?>")
_INPUT = re.compile(r'.*"util.global.load".*\n *(%\w+) = "util.optimization_barrier".* -> (.*)\n')


def dispatches(case: str, folder: Path, **options: Any) -> list[str]:
    """Return a case's dispatches as functions. They come from a profile on this CPU."""
    for record in halo_core.profile(
        case, folder=folder, top=_MOST_DISPATCHES, launches=1, **options
    ):
        if record["outcome"] != "pass":
            raise UsageError(f"--like {record['case']}: {record['message']}")
    if not (texts := [path.read_text("utf-8") for path in sorted(folder.rglob("*.mlir"))]):
        raise UsageError(f"--like {case}: it has no dispatch of static shapes.")
    return texts


def varied(texts: Sequence[str], chance: random.Random, flags: Sequence[str]) -> Program:
    """Return a dispatch in which equal sizes are still equal. Its IR has to verify."""
    b, text = Builder(chance, {}, Counter()), chance.choice(texts)
    # In order, and with their small differences, so that a window still fits its picture.
    sizes = sorted({int(n) for at in _SIZES.findall(text) for n in re.findall(r"\d+", at)})
    new: dict[int, int] = {}
    for smaller, size in zip([0, *sizes], sizes, strict=False):
        is_kept = size <= 3 or (size <= 64 and b.maybe(0.3))
        is_near = smaller > 3 and size - smaller <= 2
        new[size] = new[smaller] + size - smaller if is_near else size if is_kept else b.size(129)

    def resized(found: re.Match[str]) -> str:
        return re.sub(r"(?<![i\d])\d+", lambda number: str(new[int(number[0])]), found[0])

    text = _SIZES.sub(resized, text[text.index("func.func @main") :])
    if b.maybe(0.3) and (own := [name for name in FLOATS if re.search(rf"[ x(<]{name}", text)]):
        text = re.sub(rf"(?<=[ x(<]){chance.choice(own)}", chance.choice(FLOATS), text)
    heading, *body, _ = _INPUT.sub("", text).strip().splitlines()
    arguments, inputs = _INPUT.findall(text), []
    for _, type in arguments:
        *shape, element = type[7:-1].split("x")
        ends = "0..1" if element in ("i1", "i32", "i64") else "-1..1" if "f" in element else "-4..4"
        if math.prod(map(int, shape)) > 1 << 17:
            raise Unsuited
        inputs.append(f"{type[7:-1]}=random:{chance.randrange(1000)}:{ends}")
    results = re.findall(r"tensor<.*?>", heading.partition("->")[2])
    features = {*re.findall(r'"((?:linalg|tensor|iree_linalg_ext|math)\.\w+)"', text), *flags}
    program = Program(arguments, results, body, inputs, [*flags], frozenset(features))
    _verify(program)
    return program


def _verify(program: Program) -> None:
    from iree.compiler import ir

    try:
        ir.Module.parse(program.function("@main"), ir.Context())
    except ir.MLIRError:
        raise Unsuited from None
