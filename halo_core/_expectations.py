"""`expectations.toml`: failures that are known, and golden values."""

import difflib
import fnmatch
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from halo_core._errors import UsageError, nearest
from halo_core._text import read_text
from halo_core._values import STAGES

FILE_NAME = "expectations.toml"


@attrs.frozen(kw_only=True)
class Xfail:
    case: str
    stage: str
    reason: str
    on: tuple[str, ...] = ()
    match: str = ""
    variant: tuple[str, ...] = ()
    iree: str = ""

    def covers(self, case: str) -> bool:
        """A name without `@` covers every edition."""
        name = case if "@" in self.case else case.partition("@")[0]
        return name == self.case or fnmatch.fnmatchcase(name, self.case)

    def applies(self, tags: Collection[str], variant: str, version: str | None) -> bool:
        """A local build has no version, and counts as newer than every release."""
        if self.on and not any(tag in tags for tag in self.on):
            return False
        if self.variant and not any(fnmatch.fnmatchcase(variant, glob) for glob in self.variant):
            return False
        if not self.iree:
            return True
        from packaging.specifiers import SpecifierSet

        return SpecifierSet(self.iree).contains(version or "9999", prereleases=True)

    def explains(self, stage: str, message: str) -> bool:
        if stage != self.stage:
            return False
        return self.match in message or re.search(self.match, message) is not None


@attrs.frozen(kw_only=True)
class Golden:
    case: str
    variant: str
    on: str  # A device's name, or a SKU. In a case's own table, a glob of SKUs too.
    metric: str
    value: float
    tolerance: float | None = None
    place: str = attrs.field(default="", eq=False)  # Where it is written, for messages.
    workload: str | None = None  # A level from the history holds for this workload alone.


@attrs.frozen
class Expectations:
    path: Path | str
    xfails: tuple[Xfail, ...]
    goldens: Mapping[str, tuple[Golden, ...]]  # By case.

    def strays(self, cases: Collection[str], on_demand: Callable[[str], bool]) -> Iterator[str]:
        """A message for each rule that matches none of `cases`, nor one made on demand."""
        names = [rule.case for rule in self.xfails if not any(map(rule.covers, cases))]
        for name in (*names, *(name for name in self.goldens if name not in cases)):
            if not on_demand(name):
                hint = nearest(name, cases)
                yield f"{self.path}: the rule for {name} matches no known case.{hint}"
        for variant in {golden.variant for goldens in self.goldens.values() for golden in goldens}:
            if variant != "default" and difflib.get_close_matches(variant, ["default"], cutoff=0.8):
                yield f"{self.path}: goldens name the variant {variant}. Did you mean default?"


def load(path: Path) -> Expectations:
    import tomllib

    try:
        document = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    loaded = parse(document, path)
    for golden in (golden for goldens in loaded.goldens.values() for golden in goldens):
        if "*" in golden.on:
            raise UsageError(f"{path}: a golden is for one device or SKU, not for {golden.on}.")
    return loaded


def parse(document: Mapping[str, Any], path: Path | str) -> Expectations:
    """`path` is what messages call the document."""
    _table(document, f"{path}", ("xfail", "golden"))
    rules = document.get("xfail", [])
    if not isinstance(rules, list):
        raise UsageError(f"{path}: write each rule under [[xfail]], with double brackets.")
    xfails = tuple(_xfail(rule, f"{path}, xfail {n}") for n, rule in enumerate(rules, 1))
    cases = _table(document.get("golden", {}), f"{path}, golden")
    goldens = {
        case: tuple(_goldens(case, variants, f'{path}, golden."{case}"'))
        for case, variants in cases.items()
    }
    return Expectations(path, xfails, goldens)


def _table(
    value: object, place: str, keys: Collection[str] = (), required: Collection[str] = ()
) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{place}: a table belongs here, not {value!r}.")
    for key in value:
        if keys and key not in keys:
            raise UsageError(f"{place}: unknown key {key!r}.{nearest(key, keys)}")
    for key in required:
        if key not in value:
            raise UsageError(f"{place}: {key} is missing.")
    return value


def _names(value: object, place: str) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise UsageError(f"{place} is a name in quotes or a list of them, not {value!r}.")
    return tuple(name.strip() for name in names)


def _xfail(value: object, place: str) -> Xfail:
    fields = dict(_table(value, place, attrs.fields_dict(Xfail), ("case", "stage", "reason")))
    on, variant = (_names(fields.pop(key, []), f"{place}: {key}") for key in ("on", "variant"))
    for key, text in fields.items():
        if not isinstance(text, str) or not text.strip():
            raise UsageError(f"{place}: {key} must be text in quotes, not {text!r}.")
    rule = Xfail(on=on, variant=variant, **{key: text.strip() for key, text in fields.items()})
    if rule.stage not in STAGES[1:]:
        hint = nearest(rule.stage, STAGES[1:])
        raise UsageError(f"{place}: {rule.stage!r} is not a stage at which IREE can fail.{hint}")
    try:
        re.compile(rule.match)
    except re.error as error:
        raise UsageError(f"{place}: match is not a regular expression: {error}.") from None
    if rule.iree and not re.fullmatch(r"(\s*([<>]=?|[=!]=)\s*\d+(\.\d+)*\s*(,|$))+", rule.iree):
        raise UsageError(f'{place}: iree is a range such as ">=3.8,<3.15", not {rule.iree!r}.')
    return rule


def _goldens(case: str, variants: object, place: str) -> Iterator[Golden]:
    for variant, keys in _table(variants, place).items():
        for on, metrics in _table(keys, f"{place}.{variant}").items():
            for metric, given in _table(metrics, f"{place}.{variant}.{on}").items():
                here = f"{place}.{variant}.{on}.{metric}"
                fields = given if isinstance(given, dict) else {"value": given}
                for key, number in _table(fields, here, ("value", "tolerance"), ["value"]).items():
                    if type(number) not in (int, float) or not 0 <= number < math.inf:
                        raise UsageError(f"{here}: {key} must be a number from 0, not {number!r}.")
                yield Golden(case=case, variant=variant, on=on, metric=metric, place=here, **fields)
