"""Reading a JSON file, and holding it to a schema.

A schema is `str`, `bool`, `int` or `float` (both from 0), `Real`, a list of one schema, a dict of
them, or `ByKey`.
"""

import difflib
import json
from collections.abc import Collection, Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from halo_core import UsageError

Fields = dict[str, Any]

_LIMIT = 16 << 20
_WORDS = {
    str: "text in quotes",
    bool: "true or false",
    int: "a whole number from 0",
    float: "a number from 0",
    Real: "a number",
}


class ByKey(NamedTuple):
    """An object whose keys are free, such as one by SKU."""

    values: object


def read(path: Path) -> object:
    def unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
        fields: dict[str, object] = {}
        for key, value in pairs:
            if key in fields:
                raise UsageError(f"{path}: the field {key!r} is given twice.")
            fields[key] = value
        return fields

    try:
        with path.open("rb") as file:
            data = file.read(_LIMIT + 1)
        if len(data) > _LIMIT:
            raise UsageError(f"{path} is larger than the limit of 16 MiB.")
        return json.loads(data, object_pairs_hook=unique)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 (byte {error.start}); save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}.") from None


def hint(word: str, known: Iterable[str]) -> str:
    names = sorted(known)
    close = difflib.get_close_matches(word, names, n=1)
    return f" Did you mean {close[0]}?" if close else f" Known: {', '.join(names)}."


def checked(
    value: object, schema: Mapping[str, object], place: str, required: Collection[str] = ()
) -> Fields:
    """An object's fields, with text stripped and nulls left out."""
    fields: Fields = _convert(value, schema, place)
    require(fields, required, place)
    return fields


def require(fields: Fields, names: Collection[str], place: str) -> None:
    for name in names:
        if fields.get(name) in (None, "", []):
            raise UsageError(f"{place}: {name} is {'empty' if name in fields else 'missing'}.")


def _convert(value: Any, schema: Any, place: str) -> Any:
    def refuse(wanted: str) -> UsageError:
        return UsageError(f"{place}: {wanted} belongs here, not {json.dumps(value)[:60]}.")

    if isinstance(schema, list):
        if not isinstance(value, list):
            raise refuse("a list")
        return [_convert(item, schema[0], f"{place}[{n}]") for n, item in enumerate(value)]
    if isinstance(schema, Mapping | ByKey):
        if not isinstance(value, dict):
            raise refuse("an object")
        fields = {}
        for key, item in value.items():
            if isinstance(schema, Mapping) and key not in schema:
                raise UsageError(f"{place}: unknown field {key!r}.{hint(key, schema)}")
            if item is not None:
                inner = schema.values if isinstance(schema, ByKey) else schema[key]
                fields[key.strip()] = _convert(item, inner, f"{place}, {key}")
        return fields
    if schema in (str, bool):
        if not isinstance(value, schema) or "\0" in str(value):
            raise refuse(_WORDS[schema])
        return value.strip() if schema is str else value
    lowest = -1e300 if schema is Real else 0
    if type(value) not in (int, float) or not lowest <= value < 1e300:
        raise refuse(_WORDS[schema])
    if schema is int and value != int(value):
        raise refuse(_WORDS[schema])
    return int(value) if schema is int else value
