"""What halo hands to a plugin's code while a job runs, and what that code gives back."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, SupportsFloat

import attrs

from halo_core._values.cases import Case
from halo_core._values.devices import Device
from halo_core._values.errors import UsageError, nearest

if TYPE_CHECKING:
    import numpy as np

FINITE = "finite"  # The one check that needs no reference.
ROUNDING = "rounding"  # The check whose limits the interpreter derives.
HARMED = 0.75  # Limits of halo's own are too wide if they accept the right values times this.


@attrs.frozen(eq=False, kw_only=True)
class Output:
    """One result beside its reference: arrays of one shape, all finite.

    Floats arrive as float64 and integers as they are; `element` is the result's own type. Where
    both have NaN, or the same infinity, both have 0 here.
    """

    actual: "np.ndarray[Any, Any]"
    expected: "np.ndarray[Any, Any]"
    element: str


def _float(value: SupportsFloat) -> float:
    return float(value)  # attrs is slow to read the signature of `float` itself.


@attrs.frozen
class Finding:
    """A check's answer. It passes when `error` is at most `limit`.

    `detail` explains a failure. `worst` is the flat index of the element to show with it, where
    that is not the one that differs most.
    """

    error: float = attrs.field(converter=_float)
    limit: float = attrs.field(converter=_float)
    detail: str = ""
    worst: int | None = attrs.field(default=None, kw_only=True)

    @property
    def passed(self) -> bool:
        return self.error <= self.limit


@attrs.frozen
class Check:
    """A way to judge a result: `judge(output, **options)`, with the options that a case gives."""

    name: str
    judge: Callable[..., Finding]


@attrs.frozen(kw_only=True)
class Result:
    """What one job measured. A figure is None, or empty, when the job did not get that far."""

    case: Case
    device: Device
    dispatches: int | None = None
    binary_size: int | None = None
    transient_memory: int | None = None
    compile_seconds: float | None = None
    peak_memory: int | None = None
    latency_ms: float | None = None
    latency_samples_ms: tuple[float, ...] = ()
    # For each of the case's `timed_calls`, a sample from each launch.
    call_samples_ms: Mapping[str, tuple[float, ...]] = attrs.field(factory=dict)
    # The simulator's counts, by the names of their metrics.
    simulated: Mapping[str, float] = attrs.field(factory=dict)


def _floats(values: Iterable[float]) -> tuple[float, ...]:
    return tuple(map(float, values))


@attrs.frozen
class Metric:
    """A figure for the record."""

    name: str
    value: float
    unit: str
    better: Literal["lower", "higher"] = attrs.field(
        default="lower", validator=attrs.validators.in_(("lower", "higher"))
    )
    samples: tuple[float, ...] = attrs.field(default=(), converter=_floats, kw_only=True)


def is_time(unit: str) -> bool:
    """Tell whether a unit is of a duration or a rate, which holds for one SKU alone."""
    return re.fullmatch(r"[nuµm]?s|.*/s", unit) is not None


@attrs.frozen
class Download:
    """An HTTP request for halo to make. `headers` go to this URL's host and no other."""

    url: str
    headers: Mapping[str, str] = attrs.field(factory=dict, repr=False)


@attrs.frozen
class Fetcher:
    """A URL scheme: `locate(url)` says where the file is, as a `Download` or a local `Path`."""

    scheme: str
    locate: Callable[[str], Download | Path]
    needs_network: bool = attrs.field(default=True, kw_only=True)


def validate_checks(case: Case, known: Mapping[str, Check], *, has_reference: bool = False) -> None:
    """Refuse an unknown check or option, and checks that have nothing to compare with."""
    for table in [case.checks] if isinstance(case.checks, Mapping) else case.checks:
        for name, options in table.items():
            if name == ROUNDING and not options:
                continue
            if name not in known:
                raise UsageError(f"there is no check {name!r}.{nearest(name, known)}")
            if (
                name != FINITE
                and not has_reference
                and all(value is None for value in case.expected)
            ):
                raise UsageError(f"the check {name} needs an expected output, and there is none.")
            signature = inspect.signature(known[name].judge)
            try:
                signature.bind_partial(None, **options)
                signature.bind(None, **options)
            except TypeError as error:
                names = list(signature.parameters)[1:]
                wrong = next((option for option in options if option not in names), "")
                raise UsageError(f"the check {name}: {error}.{nearest(wrong, names)}") from None
