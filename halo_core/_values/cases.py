"""What plugins declare about the work: cases, their modules and variants."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from halo_core._values.artifacts import Artifact, Synthetic, Tensor, Value, artifact
from halo_core._values.errors import UsageError, nearest

EDITIONS = ("mini", "small", "full", "upstream")
STAGES = ("fetch", "compile", "run", "check", "measure")
ANY_DEVICE = "*"
# The tags of a function with assertions, and of one that the compiler dumped for a dispatch.
CHECK, DISPATCH = "check-test", "dispatch-benchmark"

Checks = Mapping[str, Mapping[str, Any]]


def reaches(goal: str, stage: str) -> bool:
    """Tell whether a job that ends at `goal` goes through `stage`."""
    return STAGES.index(stage) <= STAGES.index(goal)


def name_set(values: Iterable[str]) -> frozenset[str]:
    return frozenset([values] if isinstance(values, str) else values)


def clean_flags(flags: Iterable[str]) -> tuple[str, ...]:
    """Return flags without the blanks and empty lines that pasting leaves."""
    stripped = (flag.strip() for flag in ([flags] if isinstance(flags, str) else flags))
    return tuple(flag for flag in stripped if flag)


def _flags_by_tag(flags: Iterable[str] | Mapping[str, Iterable[str]]) -> dict[str, tuple[str, ...]]:
    by_tag = flags if isinstance(flags, Mapping) else {ANY_DEVICE: flags}
    return {tag: clean_flags(values) for tag, values in by_tag.items()}


def clean_name(text: str) -> str:
    if not isinstance(text, str) or not text.strip() or re.search(r"[\x00-\x1f\x7f]", text):
        raise UsageError(f"A name is one line of text, not {text!r}.")
    return text


def _optional_artifact(value: Artifact | None) -> Artifact | None:
    return None if value is None else artifact(value)


@attrs.frozen
class Storage(Tensor):
    """An input that is a bare buffer, which IREE's tools spell `&4xf32=@FILE`."""


@attrs.frozen
class Module:
    """One MLIR source, compiled by itself, or a `.vmfb` file, which is loaded as it is.

    `flags` is a list for every device, or lists by device tag (`"*"` is every device). They follow
    the device's own flags and replace any that set the same option; with `device_flags=False` they
    stand alone. `tuning_spec` always applies; `tuning_specs`, by device tag or SKU, make the
    `tuned` variant.
    """

    source: Artifact = attrs.field(converter=artifact)
    flags: Mapping[str, tuple[str, ...]] = attrs.field(factory=dict, converter=_flags_by_tag)
    tuning_spec: Artifact | None = attrs.field(
        default=None, converter=_optional_artifact, kw_only=True
    )
    tuning_specs: Mapping[str, Artifact] = attrs.field(factory=dict, kw_only=True)
    device_flags: bool = attrs.field(default=True, kw_only=True)


def _modules(values: Iterable[Module]) -> tuple[Module, ...]:
    modules = tuple(values)
    if not all(isinstance(module, Module) for module in modules):
        raise UsageError("modules is a list such as [Module(File(path))].")
    return modules


def _parameters(
    scopes: Mapping[str, Artifact | Synthetic | Sequence[Artifact | Synthetic]],
) -> dict[str, tuple[Artifact | Synthetic, ...]]:
    return {
        scope: tuple(
            file if isinstance(file, Synthetic) else artifact(file)
            for file in (files if isinstance(files, Sequence) else [files])
        )
        for scope, files in scopes.items()
    }


def _inputs(values: Iterable[Value]) -> tuple[Value, ...]:
    return tuple(value if isinstance(value, Value) else artifact(value) for value in values)


def _timed_calls(calls: Mapping[str, Iterable[Value]]) -> dict[str, tuple[Value, ...]]:
    return {clean_name(name): _inputs(values) for name, values in calls.items()}


def _expected(values: Iterable[Value | None]) -> tuple[Value | None, ...]:
    return tuple(value if isinstance(value, Value | None) else artifact(value) for value in values)


@attrs.frozen
class Case:
    """One function of a model, with all that it takes to run it and judge the result.

    docs/plugins.md describes every field.
    """

    name: str = attrs.field(converter=clean_name)
    modules: tuple[Module, ...] = attrs.field(converter=_modules)
    function: str | None = attrs.field(default=None, kw_only=True)
    parameters: Mapping[str, tuple[Artifact | Synthetic, ...]] = attrs.field(
        factory=dict, converter=_parameters, kw_only=True
    )
    inputs: tuple[Value, ...] = attrs.field(default=(), converter=_inputs, kw_only=True)
    expected: tuple[Value | None, ...] = attrs.field(default=(), converter=_expected, kw_only=True)
    # One table for all results, or a list with a table for each.
    checks: Checks | Sequence[Checks] = attrs.field(factory=dict, kw_only=True)
    description: str = attrs.field(default="", kw_only=True)
    tags: frozenset[str] = attrs.field(default=(), converter=name_set, kw_only=True)
    # Device tags, or expressions of them such as "cpu or hip"; all must hold.
    requires: frozenset[str] = attrs.field(default=(), converter=name_set, kw_only=True)
    run_flags: tuple[str, ...] = attrs.field(default=(), converter=clean_flags, kw_only=True)
    benchmark_flags: tuple[str, ...] = attrs.field(default=(), converter=clean_flags, kw_only=True)
    # Indices of the results that are pictures, channels first.
    images: Sequence[int] = attrs.field(default=(), kw_only=True)
    # JSON values for metrics and reports, such as a token count. Copied into each record.
    info: Mapping[str, Any] = attrs.field(factory=dict, kw_only=True)
    # Fields that differ by device tag: {"hip": {"checks": ...}}.
    overrides: Mapping[str, Mapping[str, Any]] = attrs.field(factory=dict, kw_only=True)
    # More targets that select this case, such as the path that it was read from.
    aliases: frozenset[str] = attrs.field(default=(), converter=name_set, kw_only=True)
    # What stand in for --device and --sku when those are not given.
    device: str | None = attrs.field(default=None, kw_only=True)
    sku: str | None = attrs.field(default=None, kw_only=True)
    # No command takes the case further: "compile" needs no card, and "check" is never timed.
    last_stage: str = attrs.field(default="measure", kw_only=True)
    # False makes NaN a warning in a result with no expected output: for timing on made-up data.
    finite: bool = attrs.field(default=True, kw_only=True)
    # The tables of an expectations.toml, for this case alone.
    expectations: Mapping[str, Any] = attrs.field(factory=dict, kw_only=True)
    # Sentences for each record, about what is weak in the case.
    warnings: Sequence[str] = attrs.field(default=(), kw_only=True)
    # Why the case's jobs are skipped. With `overrides`, it can hold for some devices alone.
    skip: str | None = attrs.field(default=None, kw_only=True)
    # More calls of the function to time, such as one phase of it: a name, and that call's inputs.
    timed_calls: Mapping[str, tuple[Value, ...]] = attrs.field(
        factory=dict, converter=_timed_calls, kw_only=True
    )
    # For data that a suite vouches for: a module that does not fit it fails, and is no error.
    misfit_fails: bool = attrs.field(default=False, kw_only=True)
    # For a model whose own limits let a fault in one layer through: `check` judges each dispatch.
    deep: bool = attrs.field(default=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.last_stage not in (stages := ("compile", "check", "measure")):
            hint = nearest(self.last_stage, stages)
            raise UsageError(f"{self.name} cannot end at {self.last_stage!r}.{hint}")
        if not self.modules:
            raise UsageError(f"{self.name} has no modules.")
        if not isinstance(self.checks, Mapping) and len(self.checks) != len(self.expected):
            raise UsageError(f"{self.name}: a list of checks needs one table per expected output.")
        for call, inputs in self.timed_calls.items():
            if len(inputs) != len(self.inputs):
                raise UsageError(f"{self.name}: the call {call} needs {len(self.inputs)} input(s).")
        fields = attrs.fields_dict(Case).keys() - {"name", "overrides", "device", "sku"}
        for key in (key for changes in self.overrides.values() for key in changes):
            if key not in fields:
                raise UsageError(f"{self.name} cannot override {key!r}.{nearest(key, fields)}")

    @property
    def edition(self) -> str:
        """The part of the name after `@`, or nothing."""
        return self.name.partition("@")[2]


@attrs.frozen
class Variant:
    """A named way to compile: more flags, a tuning spec, or other modules for the same function."""

    name: str = attrs.field(converter=clean_name)
    flags: tuple[str, ...] = attrs.field(default=(), converter=clean_flags)
    tuning_spec: Artifact | None = attrs.field(
        default=None, converter=_optional_artifact, kw_only=True
    )
    modules: tuple[Module, ...] = attrs.field(default=(), converter=_modules, kw_only=True)
