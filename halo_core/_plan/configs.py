"""The config files of IREE's operator suites: flags, skips, expected failures and times."""

import glob
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import attrs
from msgspec import Meta, Struct

from halo_core._iree import backends, thresholds
from halo_core._plan import arguments
from halo_core._system.files import read_text
from halo_core._values.artifacts import Tensor
from halo_core._values.cases import Case, clean_flags
from halo_core._values.errors import UsageError
from halo_core._values.schema import FromZero, convert

COMPILE_FAILURES, RUN_FAILURES = "expected_compile_failures", "expected_run_failures"
STRING = r'"(?:[^"\\\n]|\\.)*"'

# Tests fill the cores side by side, and a tiny module compiles to the same bytes with less work.
_ONE_THREAD = "--mlir-disable-threading"
_KERNEL_TIME = (
    "its golden time is not applied: on a GPU that is its kernels' time from rocprofv3, and halo "
    "times the whole call."
)


class Config(Struct, forbid_unknown_fields=True):
    config_name: str
    iree_compile_flags: list[str]
    iree_run_module_flags: list[str]
    skip_compile_tests: list[str] = []
    skip_run_tests: list[str] = []
    expected_compile_failures: list[str] = []
    expected_run_failures: list[str] = []
    golden_times_ms: dict[str, FromZero | None] = {}
    tolerance_factor: Annotated[float, Meta(ge=1, le=1e6, description="a number from 1")] = 1.1


def plain_json(text: str) -> str:
    """Return the text with blanks for comments and trailing commas, which the harness allows."""
    for extra in (r"//[^\r\n]*|/\*[\s\S]*?\*/", r",(?=\s*[\]}])"):
        text = re.sub(
            rf"({STRING})|{extra}", lambda found: found[1] or re.sub(r"\S", " ", found[0]), text
        )
    return text


def load(path: Path) -> Config:
    return parse(read_text(path), path)


def parse(text: str, path: Path) -> Config:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for key, value in pairs:
            if key.strip() in fields:
                raise UsageError(f"{path}: the field {key!r} is given twice.")
            is_list = isinstance(value, list) and all(isinstance(item, str) for item in value)
            fields[key.strip()] = list(clean_flags(value)) if is_list else value
        return fields

    try:
        return convert(json.loads(plain_json(text), object_pairs_hook=unique), Config, str(path))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}.") from None


def configured(cases: Mapping[str, Case], path: Path) -> dict[str, Case]:
    """Return the cases, with the config applied to each that has a `test` in its `info`."""
    config = load(path)
    tests = {name: case for name, case in cases.items() if "test" in case.info}
    if not tests:
        raise UsageError("--config is for IREE's operator tests, and no target holds any.")
    flags = config.iree_run_module_flags
    limits = thresholds.parse(flags)
    shared = _place(config, path)
    shared["run_flags"] = [
        flag
        for flag in flags
        if not flag.startswith("--device=") and not thresholds.is_threshold(flag)
    ]
    return {**cases, **{n: _configured(c, config, shared, limits) for n, c in tests.items()}}


def _place(config: Config, path: Path) -> dict[str, Any]:
    """Return the device that the config runs on or, if it names none, compiles for."""
    named = [flag[9:] for flag in config.iree_run_module_flags if flag.startswith("--device=")]
    if len(set(named)) > 1:
        raise UsageError(f"{path}: halo runs a test on one device, and this names several.")
    driver, chip = backends.aimed_at(config.iree_compile_flags)
    name, colon, card = arguments.device(named[0] if named else driver, ()).partition(":")
    if name.startswith("cpu"):
        return {"device": name, "requires": {"cpu"}}
    needed = None if backends.of(name).has_portable_code else chip
    device = (f"{name}-{chip}" if chip else name) + colon + card
    return {"device": device, "requires": set(filter(None, [name, needed]))}


def _configured(
    case: Case, config: Config, shared: Mapping[str, Any], limits: Mapping[str, float]
) -> Case:
    test, changes = case.info["test"], {**shared}
    changes["run_flags"] = [*shared["run_flags"], *case.run_flags]
    changes["modules"] = [
        attrs.evolve(module, flags=[*config.iree_compile_flags, _ONE_THREAD], device_flags=False)
        for module in case.modules
    ]
    if limits and case.expected and all(isinstance(value, Tensor) for value in case.expected):
        elements = (arguments.element(value) for value in case.expected if value)
        changes["checks"] = [thresholds.checks(limits, e) for e in elements]
    if test in config.skip_compile_tests:
        changes["skip"] = "the config has it in skip_compile_tests."
    if test in config.skip_run_tests:
        changes["last_stage"] = "compile"
    listed, stages = RUN_FAILURES, ["run", "check"] * (test in config.expected_run_failures)
    if test in config.expected_compile_failures:
        listed, stages = COMPILE_FAILURES, ["compile"]
    reason = f"the config has it in {listed}"
    rules = [{"case": glob.escape(case.name), "reason": reason, "stage": s} for s in stages]
    tables: dict[str, Any] = {"xfail": rules}
    time = config.golden_times_ms.get(test)
    if time and "cpu" not in shared["requires"]:
        time, changes["warnings"] = None, [*case.warnings, _KERNEL_TIME]
    elif time:
        latency = {"value": time, "tolerance": config.tolerance_factor - 1}
        tables["golden"] = {case.name: {"default": {"*": {"latency": latency}}}}
    elif changes.get("last_stage", case.last_stage) == "measure":
        changes["warnings"] = [*case.warnings, "the config has no golden time for it."]
    changes["expectations"] = tables if stages or time else {}
    return attrs.evolve(case, **changes, info={**case.info, "config": config.config_name})
