"""The compiler's passes: the flags that show each one's IR, and what those print."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from halo_core._iree import phases

REPRODUCER, _PHASES = "before.mlir", "phases"
_IN_ORDER = "--mlir-disable-threading"
# Leaves the IR before a pass that fails or crashes, with a pipeline of that pass alone.
REPRODUCING = (
    f"--mlir-pass-pipeline-crash-reproducer={REPRODUCER}",
    "--mlir-pass-pipeline-local-reproducer",
    _IN_ORDER,
)
REPLAY = f"iree-opt --run-reproducer {REPRODUCER}"
WHOLE_MODULE = ("--mlir-print-ir-module-scope", _IN_ORDER)
AFTER_EACH = ("--mlir-print-ir-after-all", *WHOLE_MODULE)
AROUND_EACH = ("--mlir-print-ir-before-all", *AFTER_EACH, f"--dump-compilation-phases-to={_PHASES}")

# By release, a pass is `Class (name)` or `Class: name{options}`.
_HEADING = re.compile(
    r"// -----// IR Dump (Before|After) .*?(?:(?<!:): | \()([a-z][\w-]*)"
    r".*?(?:\(('[\w.]+' operation.*)\))? //----- //$"
)


class Dump(NamedTuple):
    is_before: bool
    name: str  # The pass's, on the command line.
    place: str  # The operation that it runs on.
    run: int  # Which run of that pass on that operation, from 1.
    text: str


def dumps(log: Path) -> Iterator[Dump]:
    """Yield the dumps that the compiler printed, in order."""
    runs: Counter[tuple[str, ...]] = Counter()
    with log.open(errors="replace") as lines:
        heading = None
        for found, group in itertools.groupby(lines, _HEADING.match):
            if heading:
                runs[key := heading.groups("")] += 1
                text = "" if found else "".join(group).strip() + "\n"
                yield Dump(key[0] == "Before", key[1], key[2], runs[key], text)
            heading = found


def running(log: Path) -> Dump | None:
    """Return the innermost pass that had begun and not ended, in a log of `AROUND_EACH`."""
    stack: list[Dump] = []
    for dump in dumps(log):
        stack = [*stack, dump] if dump.is_before else stack[:-1]
    return stack[-1] if stack else None


def unfinished_phase(folder: Path) -> str | None:
    """Return the first phase that a compile with `AROUND_EACH` did not end."""
    ended = {path.name.split(".")[-2] for path in (folder / _PHASES).glob("*.mlir")}
    return next((p for p in (*phases.BEFORE_CODEGEN, *phases.FROM_CODEGEN) if p not in ended), None)


def reproduced(reproducer: str) -> str | None:
    """Return the pass in a reproducer's pipeline."""
    pipelines = re.findall(r'^ +pipeline: "(?:[\w.]+\()+([\w-]+)', reproducer, re.M)
    return pipelines[-1] if pipelines else None
