"""What plugins declare about importers: ways to turn a model of another format into MLIR."""

import re
from collections.abc import Callable

import attrs

from halo_core._values.artifacts import Artifact, File, Url, import_string


@attrs.frozen
class Importer:
    """Turns files whose names end in `suffix` into MLIR. docs/plugins.md has the whole contract.

    `function(folder, sources, dims, shapes, python)` writes `module.mlir`, and any weights. Its
    files are cached by content, by the toolchain and by `version`. `companions(path)` names the
    files beside a model that are part of it. `reference` is the default of a case that has no
    expected outputs. `resolve(target)` returns the model that a target of another form stands for,
    or None.
    """

    suffix: str = attrs.field(validator=attrs.validators.matches_re(r"\.[a-z0-9]+"))
    function: str = attrs.field(converter=import_string)
    companions: str | None = attrs.field(
        default=None, converter=attrs.converters.optional(import_string), kw_only=True
    )
    reference: str | None = attrs.field(default=None, kw_only=True)
    version: str = attrs.field(default="", kw_only=True)
    resolve: Callable[[str], Artifact | None] | None = attrs.field(default=None, kw_only=True)


def suffix(source: Artifact | str) -> str:
    """Return the ending that tells the format of an artifact, a path or a URL, if it has one."""
    if not isinstance(source, str):
        if isinstance(source, File):
            return suffix(source.path.name)
        return suffix(source.url if isinstance(source, Url) else source.file or "")
    path = re.sub(r"^[^/]*://[^/]*|[?#].*", "", source) if "://" in source else source
    found = re.search(r"\.[a-z0-9]+$", path.lower().removesuffix(".xz"))
    return found[0] if found else ""
