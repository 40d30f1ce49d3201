"""Reading `expectations.toml`: failures that are known, and golden values."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from halo_core._system.files import read_text
from halo_core._values.cases import STAGES
from halo_core._values.errors import UsageError, is_misspelling, nearest
from halo_core._values.expectations import Golden, Xfail
from halo_core._values.schema import FromZero, convert

FILE_NAME = "expectations.toml"

_Text = Annotated[str, Meta(pattern=r"\S", description="text in quotes")]
_Names = Annotated[str | list[str], Meta(description="a name in quotes, or a list of them,")]
_Cases = Annotated[
    _Text | Annotated[list[_Text], Meta(min_length=1)],
    Meta(description="a name in quotes, or a list of them,"),
]
_Range = Annotated[
    str,
    Meta(
        pattern=r"^(\s*([<>]=?|[=!]=)\s*\d+(\.\d+)*\s*(,|$))+\s*$",
        description='a range such as ">=3.8,<3.15"',
    ),
]


class _Document(Struct, forbid_unknown_fields=True):
    xfail: Annotated[
        list[Any], Meta(description="a rule under [[xfail]], in double brackets,")
    ] = []
    golden: dict[str, Any] = {}


class _Rule(Struct, forbid_unknown_fields=True):
    case: _Cases
    stage: _Text
    reason: _Text
    on: _Names = []
    match: _Text = ""
    variant: _Names = []
    iree: _Range = ""
    deep: bool = False


class _Value(Struct, forbid_unknown_fields=True):
    value: FromZero
    tolerance: FromZero | None = None


class Expectations(Struct, frozen=True):
    path: Path | str
    xfails: tuple[Xfail, ...]
    goldens: Mapping[str, tuple[Golden, ...]]  # By case.

    def strays(
        self, cases: Collection[str], on_demand: Callable[[list[str]], Collection[str]]
    ) -> Iterator[str]:
        """Yield a message for each rule that matches none of `cases`, nor one made on demand."""
        rules = (rule for rule in self.xfails if not any(map(rule.covers, cases)))
        names = [name for rule in rules for name in rule.cases]
        names += (name for name in self.goldens if name not in cases)
        made = on_demand(names) if names else ()
        for name in names:
            if name not in made:
                hint = nearest(name, cases)
                yield f"{self.path}: the rule for {name} matches no known case.{hint}"
        for variant in {golden.variant for goldens in self.goldens.values() for golden in goldens}:
            if is_misspelling(variant, ["default"]):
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


def parse(tables: Mapping[str, Any], path: Path | str) -> Expectations:
    """Return the expectations in a parsed file. `path` is what messages call it."""
    document = convert(tables, _Document, str(path))
    xfails = tuple(_xfail(rule, f"{path}, xfail {n}") for n, rule in enumerate(document.xfail, 1))
    goldens = {
        case: tuple(_goldens(case, variants, f'{path}, golden."{case}"'))
        for case, variants in document.golden.items()
    }
    return Expectations(path, xfails, goldens)


def _xfail(table: object, place: str) -> Xfail:
    def names(value: str | list[str]) -> tuple[str, ...]:
        return tuple(name.strip() for name in ([value] if isinstance(value, str) else value))

    rule = convert(table, _Rule, place)
    if (stage := rule.stage.strip()) not in STAGES[1:]:
        hint = nearest(stage, STAGES[1:])
        raise UsageError(f"{place}: {stage!r} is not a stage at which IREE can fail.{hint}")
    return Xfail(
        cases=names(rule.case),
        stage=stage,
        reason=rule.reason.strip(),
        on=names(rule.on),
        match=rule.match.strip(),
        variant=names(rule.variant),
        iree=re.sub(r"^\s+|[\s,]+$", "", rule.iree),
        deep=rule.deep,
    )


def _goldens(case: str, tables: object, place: str) -> Iterator[Golden]:
    for variant, keys in convert(tables, dict[str, dict[str, dict[str, Any]]], place).items():
        for on, metrics in keys.items():
            for metric, given in metrics.items():
                here = f"{place}.{variant}.{on}.{metric}"
                found = convert(
                    given if isinstance(given, dict) else {"value": given}, _Value, here
                )
                yield Golden(
                    case=case,
                    variant=variant,
                    on=on,
                    metric=metric,
                    value=found.value,
                    tolerance=found.tolerance,
                    place=here,
                )
