"""`halo fuzz`, and the faults that it has found as cases."""

import json
from collections.abc import Iterator
from pathlib import Path

from halo_core import Case, Command, File, Module, hookimpl

KNOWN = Path(__file__).parent / "known"


@hookimpl
def halo_commands() -> Iterator[Command]:
    records = [f"{__name__}._records:{name}" for name in ("Found", "Summary")]
    yield Command("fuzz", f"{__name__}._cli:fuzz", question="What else is broken?", records=records)


@hookimpl
def halo_cases() -> Iterator[Case]:
    for name, fields in json.loads((KNOWN / "cases.json").read_bytes()).items():
        module = Module(File(KNOWN / f"{name}.mlir"), fields.pop("flags", ()))
        yield Case(f"fuzz.known.{name}", [module], **fields)
