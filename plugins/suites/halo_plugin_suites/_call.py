"""A command line for `iree-run-module` or `iree-benchmark-module`, as the fields of a case."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from halo_core import File, Synthetic, Tensor, Url, UsageError
from halo_plugin_suites import _fields, _thresholds
from halo_plugin_suites._suite import Test

Value = File | Url | Tensor | str

_FROM_FILE = re.compile(r"(?:([^=]*)=)?@(.+)")
_BENCHMARK_ONLY = re.compile(r"--(benchmark_.*|batch_.*|time_unit|enable_output_processing)")


@attrs.define
class Call:
    """Both formats build such a command line; this gathers one."""

    test: Test
    is_benchmark: bool
    keeps_unknown_types: bool = False  # Such a value is then the error of its own job alone.
    function: str | None = None
    device: str | None = None
    inputs: list[Value] = attrs.field(factory=list)
    expected: list[Value | None] = attrs.field(factory=list)
    warnings: list[str] = attrs.field(factory=list)
    _weights: dict[str, list[File | Url | Synthetic]] = attrs.field(factory=dict)
    _thresholds: dict[str, Any] = attrs.field(factory=dict)
    _run_flags: list[str] = attrs.field(factory=list)
    _benchmark_flags: list[str] = attrs.field(factory=list)

    def add_input(self, text: str, data: File | Url | None = None) -> None:
        self.inputs.append(self._value(text, data))

    def add_expected(self, text: str, data: File | Url | None = None) -> None:
        self.expected.append(None if text == "(ignored)" else self._value(text, data))

    def add_weights(self, scope: str, weights: File | Url | Synthetic) -> None:
        if weights not in self._weights.setdefault(scope, []):
            self._weights[scope].append(weights)

    def has_weights(self, scope: str) -> bool:
        return scope in self._weights

    def add_flags(self, flags: Iterable[str]) -> None:
        place, devices = str(self.test.path), set()
        for flag in filter(None, flags):
            name, _, value = (part.strip() for part in flag.partition("="))
            value = value[1:-1] if value[:1] + value[-1:] in ('""', "''") else value
            if name == "--function":
                self.function = value
            elif name == "--device":
                self.device = value
                devices.add(value)
            elif name == "--input":
                self.add_input(value)
            elif name == "--expected_output":
                self.add_expected(value)
            elif name == "--parameters":
                scope, _, file = value.partition("=") if "=" in value else ("", "", value)
                self.add_weights(scope, File(self.test.locate(file)))
            elif name in _thresholds.FLAGS:
                self._thresholds.update([_thresholds.option(flag, place)])
            elif name.startswith("--expected_"):
                hint = _fields.hint(name, _thresholds.FLAGS)
                raise UsageError(f"{place}: there is no flag {name}.{hint}")
            elif self.is_benchmark and _BENCHMARK_ONLY.fullmatch(name):
                if flag != "--benchmark_format=json":  # halo asks for that itself.
                    self._benchmark_flags.append(flag)
            else:
                self._run_flags += self.test.flags([flag])
        if len(devices) > 1:
            raise UsageError(f"{place}: halo runs a test on one device, and this names several.")

    def _value(self, text: str, data: File | Url | None) -> Value:
        if data is None and (found := _FROM_FILE.fullmatch(text)):
            text, data = found[1] or "", File(self.test.locate(found[2].strip()))
        if data is None and not text:
            raise UsageError(f"{self.test.path}: an input or output names no value and no file.")
        try:
            return text if data is None else Tensor(text, data) if text else data
        except UsageError as error:
            if self.keeps_unknown_types:
                return text
            raise UsageError(f"{self.test.path}: {error}") from None

    def fields(self) -> dict[str, Any]:
        """Arguments for `Case`."""
        checks = [_thresholds.table(self._thresholds, _element(value)) for value in self.expected]
        return {
            "function": self.function,
            "parameters": self._weights,
            "inputs": self.inputs,
            "expected": self.expected,
            "checks": checks if any(self.expected) else {"finite": {}},
            "run_flags": self._run_flags,
            "benchmark_flags": self._benchmark_flags,
            "last_stage": "measure" if self.is_benchmark else "check",
            "finite": not self.is_benchmark,
        }

    def weaknesses(self) -> list[str]:
        found = list(self.warnings)
        if not any(self.expected):
            if not self.is_benchmark:
                found.append("this quality test has no expected output to compare with.")
            if self._thresholds:
                found.append("its thresholds apply to nothing.")
        else:
            found += self._idle_thresholds([value for value in self.expected if value])
            weights = (entry for entries in self._weights.values() for entry in entries)
            if any(isinstance(entry, Synthetic) and entry.splat is None for entry in weights):
                found.append("its expected outputs hold only if made with halo's random weights.")
        if self.inputs and all(_is_zeros(value) for value in self.inputs):
            found.append("every input is all zeros.")
        return found

    def _idle_thresholds(self, expected: Sequence[Value]) -> list[str]:
        elements = {_element(value) for value in expected}
        return [
            f"{flag} applies to nothing: no expected output is {element}."
            for flag, element in _thresholds.FLAGS.items()
            if flag.endswith("_threshold") and element in self._thresholds
            if not elements & {element, None}
        ]


def _element(value: Value | None) -> str | None:
    """The element type, where the test spells it out."""
    text = value.type if isinstance(value, Tensor) else value if isinstance(value, str) else ""
    found = re.fullmatch(r"(?:\d+x)*([a-z]\w*)", text.partition("=")[0].strip())
    return found[1] if found else None


def _is_zeros(value: Value) -> bool:
    if not isinstance(value, str):
        return False
    numbers = value.partition("=")[2] if _element(value) else value
    return re.fullmatch(r"[-0.,\s\[\]]*", numbers) is not None
