"""The flags that `tune` may choose from, and the order in which it combines them."""

import itertools
import math
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import attrs

from halo_core._build.files import fetch
from halo_core._cache.leases import Leases
from halo_core._iree import backends, compiler
from halo_core._iree import flags as iree_flags
from halo_core._plan import targets
from halo_core._plan.registry import Registry
from halo_core._system import files
from halo_core._system.folders import data_folder
from halo_core._values.artifacts import Artifact
from halo_core._values.errors import UsageError
from halo_core._values.jobs import Job

Flags = tuple[str, ...]
Axis = Sequence[Flags]
Point = tuple[Flags, ...]  # A choice on each axis; no flags leave that axis out.

_MOST_CHOICES = 1000
_SMALL = 64  # A space of no more points is tried whole.


@attrs.frozen
class Space:
    axes: Sequence[Axis]

    @property
    def origin(self) -> Point:
        return ((),) * len(self.axes)

    def singles(self) -> list[Point]:
        """Return the points of one choice. Round-robin over the axes."""
        lines = [
            [(*self.origin[:n], choice, *self.origin[n + 1 :]) for choice in axis]
            for n, axis in enumerate(self.axes)
        ]
        return [point for row in itertools.zip_longest(*lines) for point in row if point]

    def all_if_small(self) -> list[Point]:
        if math.prod(len(axis) + 1 for axis in self.axes) > _SMALL:
            return []
        every = itertools.product(*([(), *axis] for axis in self.axes))
        return sorted(every, key=lambda point: sum(map(bool, point)))


def merged(*points: Point) -> Point:
    """Return, on each axis, the choice of the first point that makes one."""
    return tuple(next(filter(None, choices), ()) for choices in zip(*points, strict=True))


def flags_of(point: Point) -> Flags:
    return tuple(dict.fromkeys(flag for choice in point for flag in choice))


def from_tries(tries: Sequence[str]) -> Space:
    """Return the space of `--try` options. Those that a shell's braces split are one axis again."""
    return _joined(list(map(_axis, tries)))


def _axis(text: str) -> Axis:
    tight = re.sub(r"\{[^{}]*,[^{}]*\}", lambda m: re.sub(r"\s*([{,}])\s*", r"\1", m[0]), text)
    try:
        choices = [shlex.split(choice) for choice in targets.expand([tight])]
    except ValueError as error:
        raise UsageError(f"--try {text}: {error}.") from None
    if text.count("{") != text.count("}"):
        raise UsageError(f"--try {text}: a brace is not closed. Quote the whole of it.")
    if len(choices) > _MOST_CHOICES:
        raise UsageError(f"--try {text} has more than the limit of {_MOST_CHOICES:,} choices.")
    axis = [tuple(iree_flags.combine((), list(map(_flag, words)))) for words in choices]
    if not any(axis):
        raise UsageError("--try needs a flag, such as --try='--iree-opt-level={O1,O3}'.")
    return axis


def _flag(word: str) -> str:
    """Return a word as a flag. A spec's path is made absolute, so that the flag works anywhere."""
    if word.endswith(".mlir") and not word.startswith(("-", "@")):
        word = f"{iree_flags.TUNING_SPEC}={word}"
    if not iree_flags.names_spec(word):
        return word
    return iree_flags.replace_paths(word, lambda path: str(path.absolute()))


def default(job: Job, leases: Leases, registry: Registry) -> Space:
    """Return the case's tuning specs, its plugins' variants of flags, and the device's flags."""
    device, offered = job.place.device, []
    for variant in registry.variants(job.case, device, job.toolchain).values():
        sources = [module.source for module in variant.modules]
        if sources and sources != [module.source for module in job.modules]:
            continue  # No flag stands for other modules.
        specs = filter(None, [variant.tuning_spec, *(m.tuning_spec for m in variant.modules)])
        own = [f"{iree_flags.TUNING_SPEC}={_kept(spec, variant.name, leases)}" for spec in specs]
        if own or not re.fullmatch(r"O\d", variant.name):  # The device's table picks the levels.
            offered += [[(*variant.flags, flag)] for flag in own] or [[variant.flags]]
    known = compiler.options(leases.cache.supervisor, job.toolchain)

    def is_known(flag: str) -> bool:
        spelled = iree_flags.translate(flag, known)
        return spelled is not None and iree_flags.option(spelled) in known

    table = backends.of(device.driver).tuning_axes
    every = ([tuple(f"--iree-{word}" for word in text.split()) for text in axis] for axis in table)
    built_in = [[choice for choice in axis if all(map(is_known, choice))] for axis in every]
    return _joined([*offered, *built_in])


def _kept(spec: Artifact, name: str, leases: Leases) -> Path:
    """Return a copy of a spec that outlasts the cache, for a flag to name."""
    local = fetch(leases, spec)
    stem = re.sub(r"[^\w.-]+", "-", name)
    path = data_folder().absolute() / "specs" / f"{stem}-{local.digest[:12]}.mlir"
    files.replace(path, local.path.read_bytes())
    return path


def _joined(axes: Iterable[Axis]) -> Space:
    """Return a space in which axes that set the same option are one."""
    joined: list[list[Flags]] = []
    for axis in (list(filter(None, axis)) for axis in axes):
        own = set(_options(axis))
        if same := next((other for other in joined if own & set(_options(other))), None):
            same += axis
        elif axis:
            joined.append(axis)
    return Space([list(dict.fromkeys(axis)) for axis in joined])


def _options(axis: Axis) -> Iterator[str]:
    return (iree_flags.option(flag) for choice in axis for flag in choice)
