"""Telling one cause from another, and which programs are likely to meet one that is known."""

import re
from collections.abc import Collection
from pathlib import Path

from msgspec import Struct

from halo_core.commands import JobRecord, Location
from halo_plugin_fuzz._programs import Program, operation_of
from halo_plugin_fuzz._records import Found

_UNSUPPORTED = re.compile(
    r"(?i)failed to legalize operation '(stablehlo|chlo)\.|unsupported|not supported|unimplemented"
    r"|not (yet )?implemented|only supports?|refuses a flag"
)
_OPERATION = re.compile(r"\b(?:stablehlo|linalg|tensor|scf|iree_linalg_ext|math)\.\w+")
# These run all through the compiler, so one of them may have many faults.
_GENERAL_PASSES = re.compile("canonicaliz|cse|inline|stablehlo|torch")
# Any operation that works in place can meet this, so its programs tell no causes apart.
OVERWRITE, _WRONG_BY_OVERWRITE = "overwritten input", "wrong, with an overwritten input"
RANKS = ("wrong", _WRONG_BY_OVERWRITE, OVERWRITE, "crash", "compiler crash", "hang", "compile")


class Cause(Struct):
    """A fault, or with no record, something that is not reported. Its triggers are features."""

    key: str
    symptom: str
    record: Found | None = None
    is_known: bool = False
    signatures: set[str] = set()
    triggers: list[frozenset[str]] = []

    def may_strike(self, program: Program) -> bool:
        if OVERWRITE in self.symptom:
            return any(feature.endswith(":argument") for feature in program.features)
        return any(trigger <= program.features for trigger in self.triggers)

    def explains(self, program: Program, record: JobRecord) -> bool:
        """A compiler's diagnostic marks its fault. Of any other symptom, the program says more."""
        if record.fault and OVERWRITE in self.symptom:
            return OVERWRITE in symptom_of(record)
        if not record.fault or symptom_of(record) != self.symptom:
            return False
        if record.fault.symptom == "compile" and record.fault.signature not in self.signatures:
            return False
        return self.may_strike(program) or bool(
            re.search("error|Assert|::", record.fault.diagnostic)
        )

    def learn(self, program: Program, operations: Collection[str]) -> None:
        """Note a program that met it. What two of the same operations share is what matters."""
        own = frozenset(f for f in program.features if operation_of(f) in operations)
        names = {*map(operation_of, own)}
        for number, trigger in enumerate(self.triggers):
            if {*map(operation_of, trigger)} == names:
                self.triggers[number] = trigger & own
                return
        self.triggers += [own] if own else []

    def generalise(self, program: Program) -> None:
        """Note a program that was seen to meet it, and was not reduced."""
        for names in ({*map(operation_of, trigger)} for trigger in self.triggers):
            if names <= program.features:
                return self.learn(program, names)
        return None


def symptom_of(record: JobRecord) -> str:
    assert record.fault
    failed = {row.name for row in record.checks if not row.passed}
    if record.fault.symptom == "compile" and "crashed" in record.message.partition("\n")[0]:
        return "compiler crash"
    if "input" in failed:
        return OVERWRITE if len(failed) == 1 else _WRONG_BY_OVERWRITE
    return record.fault.symptom


def rank(record: JobRecord) -> int:
    return RANKS.index(symptom_of(record))


def are_alike(one: JobRecord, other: JobRecord) -> bool:
    """Tell whether locating one failure is likely to explain the other."""
    if OVERWRITE in symptom_of(one):
        return OVERWRITE in symptom_of(other)
    assert one.fault and other.fault
    return one.fault.symptom == "compile" and one.fault.signature == other.fault.signature


def is_unsupported(record: JobRecord) -> bool:
    said = record.fault.diagnostic if record.fault else record.message
    return record.stage in ("fetch", "compile") and bool(_UNSUPPORTED.search(said[:200]))


def operations_in(text: str) -> set[str]:
    return {name for name in _OPERATION.findall(text) if not name.endswith(("yield", "return"))}


def essentials(found: Location) -> set[str]:
    """Return the operations that are left in a reproducer, and the flags that it needs."""
    text = Path(found.folder or "", "repro.mlir").read_text("utf-8")
    # A region's own operations, and those that only make an operand, are no step of the program.
    steps = (line for line in text.splitlines() if "stablehlo.constant" not in line)
    return operations_in("\n".join(steps)) - {"tensor.empty", "linalg.fill"} | {*found.needs}


def key_of(found: Location, program: Program) -> str:
    """Return what tells a located fault from others. It is a part of its name too."""
    own = sorted(
        name.partition(".")[2] for name in essentials(found) & program.features if "." in name
    )
    if found.fault and found.fault.symptom == "compile":
        signature = re.sub(r"(?<=')(\w+)\.[\w.]+", r"\1", found.fault.signature)  # Dialects alone.
        return f"{found.pass_ or found.phase} {signature}"
    is_special = found.pass_ and not _GENERAL_PASSES.search(found.pass_)
    if is_special or (found.pass_ and found.phase == "stream"):
        return f"{found.pass_}"
    return " ".join(
        [
            found.pass_ or found.phase or "unexplained",
            *([found.operation] if found.operation else own),
        ]
    )
