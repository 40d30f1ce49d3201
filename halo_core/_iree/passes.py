"""The compiler's passes: the flags that show each one's IR, and what those print."""

import itertools
import re
import textwrap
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
IN_OWN_SCOPE = ("--mlir-print-ir-after-all", _IN_ORDER)
TIMING = ("--mlir-timing", "--mlir-timing-display=list")
COPY_ON_WRITE = "iree-stream-materialize-copy-on-write"
AROUND_EACH = ("--mlir-print-ir-before-all", *AFTER_EACH, f"--dump-compilation-phases-to={_PHASES}")

# By release, a pass is `Class (name)` or `Class: name{options}`.
_HEADING = re.compile(
    r"// -----// IR Dump (Before|After) .*?(?:(?<!:): | \()([a-z][\w-]*)"
    r".*?(?:\(('[\w.]+' operation.*)\))? //----- //$"
)


_FUNCTION = re.compile(
    r'^( *)"func\.func"\(\) <\{.*sym_name = "([^"]+)".*\(\{\n(?:.*\n)*?\1\}\).*', re.M
)
_GLOBAL = re.compile(r'"memref\.global"\(\) .*sym_name = "([^"]+)".*')
_RUNS_OTHERS = re.compile(
    r"Pipeline|AllExecutables|(Translate|Configure).*Executable|FixedPoint|^(root|Total|Rest)$"
)
_LLVM_PASS = re.compile(r"^BISECT: running pass \((\d+)\) (.*?) on ", re.M)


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


def alone(dump: Dump) -> list[str]:
    """Return the command that runs a pass on the whole module that was printed before it."""
    anchor = dump.place.split("'")[1] if dump.place else "builtin.module"
    nested = [
        "builtin.module",
        "hal.executable",
        "hal.executable.variant",
        "builtin.module",
        anchor,
    ]
    if anchor in nested[1:3]:
        levels = nested[: nested.index(anchor) + 1]
    else:
        levels = nested if "hal.interface." in dump.text else [nested[0], anchor]
        levels = levels[:-1] if anchor == "builtin.module" else levels
    pipeline = "".join(f"{level}(" for level in levels) + dump.name + ")" * len(levels)
    return ["iree-opt", REPRODUCER, f"--pass-pipeline={pipeline}"]


def unfinished_phase(folder: Path) -> str | None:
    """Return the first phase that a compile with `AROUND_EACH` did not end."""
    ended = {path.name.split(".")[-2] for path in (folder / _PHASES).glob("*.mlir")}
    return next((p for p in (*phases.BEFORE_CODEGEN, *phases.FROM_CODEGEN) if p not in ended), None)


def reproduced(reproducer: str) -> str | None:
    """Return the pass in a reproducer's pipeline."""
    pipelines = re.findall(r'^ +pipeline: "(?:[\w.]+\()+([\w-]+)', reproducer, re.M)
    return pipelines[-1] if pipelines else None


def dispatch_stages(log: Path) -> tuple[dict[str, list[Dump]], dict[str, str]]:
    """Return each dispatch's function after each pass of code generation, and the globals' IR."""
    stages, globals_, runs = dict[str, list[Dump]](), dict[str, str](), Counter[tuple[str, str]]()
    for dump in (dump for dump in dumps(log) if '"hal.interface.' in dump.text):
        globals_ |= {found[1]: found[0] for found in _GLOBAL.finditer(dump.text)}
        for found in (one for one in _FUNCTION.finditer(dump.text) if '"hal.interface.' in one[0]):
            runs[key := (found[2], dump.name)] += 1
            own = dump._replace(place=found[2], run=runs[key], text=textwrap.dedent(found[0]))
            stages.setdefault(found[2], []).append(own)
    return stages, globals_


def llvm_limit(count: int) -> str:
    """Return the flag that stops LLVM's optional passes after so many. With -1, it lists them."""
    return f"--opt-bisect-limit={count}"


def llvm_passes(log: str) -> list[str]:
    return [name for _, name in _LLVM_PASS.findall(log)]


def times(log: str) -> dict[str, float]:
    """Return each pass's wall time in a log of `TIMING`, less those that only run others."""
    rows = re.findall(r"([\d.]+) \( *[\d.]+%\)  ([^\d\s].*)", log)
    return {name: float(seconds) for seconds, name in rows if not _RUNS_OTHERS.search(name)}
