"""What a target on the command line means."""

import fnmatch
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from halo_core._cache import urls
from halo_core._iree import thresholds
from halo_core._plan import arguments
from halo_core._values.artifacts import ANY_SCOPE, Artifact, File, Synthetic, Url, Value
from halo_core._values.cases import Case, Checks, Module
from halo_core._values.errors import UsageError, nearest
from halo_core._values.exported import GRAPH, MANIFEST, exported_case
from halo_core._values.importers import Importer, suffix
from halo_core._values.options import Options

MOST_TARGETS = 100_000
_LARGEST = 16 << 20  # A larger file is a model, and a search for tests would slow every run.
_ENDINGS = (".mlir", ".mlirbc", ".mlir.xz", ".mlirbc.xz", ".mlir.txt", ".vmfb")
_FOR_TORCH = re.compile(r".+\.pt2|.+\.py:\w+|hf://[^/]+/[^/]+/?")
_FOR_FILES = ("function", "inputs", "expected", "parameters", "dependencies", "atol", "rtol")
_SYNTHETIC = re.compile(r"(?:(?P<scope>[^=]*)=)?(?P<kind>random|splat)(?::(?P<number>[^/]*))?")
_BRACES = re.compile(r"\{(?:(\d{1,18})\.\.(\d{1,18})(?:\.\.(\d{1,18}))?|([^{}]*,[^{}]*))\}")


def expand(targets: Sequence[str]) -> list[str]:
    """Do what a shell does with `{1..9..2}` and `{a,b}`, so that quoting changes nothing."""

    def spread(text: str) -> Iterator[str]:
        if not (found := _BRACES.search(text)):
            yield text
            return
        choices: Sequence[object]
        if found[4] is None:
            first, last, step = int(found[1]), int(found[2]), int(found[3] or 1) or 1
            choices = (
                range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
            )
        else:
            choices = found[4].split(",")
        for choice in choices:
            yield from spread(f"{text[: found.start()]}{choice}{text[found.end() :]}")

    expanded = []
    for target in targets:
        for text in [target] if "{" in target and Path(target).exists() else spread(target):
            expanded.append(text)
            if len(expanded) > MOST_TARGETS:
                raise UsageError(f"{target} makes more than the limit of {MOST_TARGETS:,} targets.")
    return list(dict.fromkeys(expanded))


class Index:
    """Cases by every exact name that they answer to, so that many targets stay cheap."""

    def __init__(self, cases: Mapping[str, Case], plugin_names: Mapping[str, str]) -> None:
        self._cases = cases
        self._named: dict[str, list[Case]] = {}
        self._aliased: dict[str, list[Case]] = {}
        for case in cases.values():
            parts = case.name.partition("@")[0].split(".")
            prefixes = (".".join(parts[: end + 1]) for end in range(len(parts)))
            for name in {*prefixes, plugin_names.get(case.name, case.name)}:
                self._named.setdefault(name, []).append(case)
            for alias in case.aliases:
                self._aliased.setdefault(alias, []).append(case)

    def find(self, target: str) -> tuple[list[Case], bool]:
        """Return the cases that a target names, and whether it also settles their edition."""
        if target in self._aliased:
            return self._aliased[target], True
        name, at, edition = target.partition("@")
        found = self._named.get(name) or [
            case
            for case in self._cases.values()
            if fnmatch.fnmatchcase(case.name.partition("@")[0], name)
        ]
        # A case's own name means that case, though it may be the prefix of others.
        found = [case for case in found if case.name.partition("@")[0] == name] or found
        found = [case for case in found if not at or fnmatch.fnmatchcase(case.edition, edition)]
        if not found:
            _refuse_foreign_file(target)
            known = self._cases if at else [*self._named, *self._aliased]
            raise UsageError(f"no case matches {target!r}.{nearest(target, known)}")
        return found, bool(at)


def is_own_file(target: str) -> bool:
    """Tell whether a target is a file that halo reads with no plugin."""
    return _name(target).endswith(_ENDINGS)


def file_cases(
    targets: Sequence[str], options: Options, importers: Mapping[str, Importer]
) -> list[Case]:
    """Return the cases of the targets that are models' files, as the options describe them."""
    resolvers = [importer.resolve for importer in importers.values() if importer.resolve]
    offers = ((t, resolve(t)) for t in targets if not is_own_file(t) for resolve in resolvers)
    models = {target: model for target, model in offers if model}
    paths = [t for t in targets if is_own_file(t) or suffix(t) in importers or t in models]
    given = [getattr(options, name) not in (None, ()) for name in _FOR_FILES]
    given += map(thresholds.is_threshold, options.run_flags)
    if any(given) and (not paths or len(paths) < len(targets)):
        for target in (target for target in targets if target not in paths):
            _refuse_foreign_file(target)
        raise UsageError(
            "--function, --input, --expected_output, --parameters and tolerances describe "
            ".mlir files and .vmfb files; a plugin's case brings its own."
        )
    exports = filter(_is_export, targets)
    return [
        *(part for path in paths for part in _by_function(path, models.get(path), options)),
        *(exported_case(folder, folder, aliases={folder}) for folder in exports),
    ]


def _is_export(target: str) -> bool:
    return all(os.path.isfile(f"{target}/{name}") for name in (GRAPH, MANIFEST))  # noqa: PTH113


def adjusted(cases: dict[str, Case], options: Options) -> dict[str, Case]:
    """Return the cases, with what `--config`, `--reference` and `--run-flag` say of them."""
    if options.config:
        from halo_core._plan import configs

        cases = configs.configured(cases, options.config)
    if options.reference:  # An operator test's limits count on how its own outputs were rounded.
        tests = (case for case in cases.values() if "test" in case.info)
        cases = {**cases, **{case.name: attrs.evolve(case, checks={}) for case in tests}}
    if more := [flag for flag in options.run_flags if not thresholds.is_threshold(flag)]:
        return {n: attrs.evolve(c, run_flags=[*c.run_flags, *more]) for n, c in cases.items()}
    return cases


def _refuse_foreign_file(target: str) -> None:
    """Say which plugin to install, if a target that nothing takes is a file or a URL."""
    if _FOR_TORCH.fullmatch(target):
        raise UsageError(
            f"{urls.redact(target)} is a PyTorch model, and no installed plugin imports those. "
            "In halo's checkout, run `pip install ./plugins/torch`."
        )
    if "://" not in target and not os.path.isfile(target):  # noqa: PTH113
        return
    if (ending := suffix(target)) in ("", ".txt", ".zip", ".gz", ".npy", ".bin"):
        raise UsageError(
            f"no case matches {urls.redact(target)!r}. halo knows a module by its ending: "
            ".mlir, .mlirbc, .mlir.txt or .vmfb."
        )
    raise UsageError(
        f"{urls.redact(target)}: no installed plugin imports {ending} files. "
        f"halo's own plugins are in its checkout: if that has halo-plugin-{ending[1:]}, "
        f"run `pip install ./plugins/{ending[1:]}` there."
    )


def _name(target: str) -> str:
    return (urls.file_name(target) if "://" in target else target).lower()


def _source(target: str) -> File | Url:
    if "://" in target:
        return Url(target)
    if not Path(target).is_file():
        raise UsageError(f"{target} does not exist.")
    return File(target)


def _by_function(target: str, model: Artifact | None, options: Options) -> list[Case]:
    """Return a file's one case or, for a check test or a dumped benchmark, one per function."""
    whole = _file_case(target, model or _source(target), options)
    is_bare = is_own_file(target) and "://" not in target and not (whole.inputs or whole.expected)
    if not is_bare or Path(target).stat().st_size > _LARGEST:
        return [whole]
    from halo_core._plan.functions import function_cases

    parts = function_cases(target)
    if options.function:
        parts = [attrs.evolve(p, name=target) for p in parts if p.function == options.function]
    return [
        attrs.evolve(
            part,
            modules=[*whole.modules[:-1], *part.modules],
            parameters=whole.parameters,
            aliases={target},
        )
        for part in parts
    ] or [whole]


def _file_case(target: str, source: Artifact, options: Options) -> Case:
    scopes: dict[str, list[File | Synthetic]] = {}
    for text in options.parameters:
        if made := _SYNTHETIC.fullmatch(text.strip()):
            if _name(target).endswith(".vmfb"):
                raise UsageError("made-up weights need the MLIR that declares them, not a .vmfb.")
            weights = _synthetic(source, made["kind"], made["number"])
            scope = ANY_SCOPE if made["scope"] is None else made["scope"]
            scopes.setdefault(scope, []).append(weights)
            continue
        scope, _, path = ("", "", text) if Path(text).exists() else text.partition("=")
        scopes.setdefault(scope if path else "", []).append(File(arguments.path(path or scope)))
    expected = [None if v in arguments.NOTHING else v for v in arguments.values(options.expected)]
    return Case(
        urls.redact(target),
        [*(Module(_source(other)) for other in options.dependencies), Module(source)],
        function=options.function,
        parameters=scopes,
        inputs=arguments.values(options.inputs),
        expected=expected,
        checks=_checks(target, expected, options),
        aliases={target},
        finite=all(value is not None for value in expected),
    )


def _checks(
    target: str, expected: Sequence[Value | None], options: Options
) -> Checks | list[Checks]:
    """Return `--atol` and `--rtol` as checks or, for a pasted command, IREE's thresholds."""
    given = thresholds.parse(options.run_flags)
    limits = {"atol": options.atol, "rtol": options.rtol}
    if limits := {name: limit for name, limit in limits.items() if limit is not None}:
        if given:
            raise UsageError("give --atol and --rtol, or IREE's thresholds, and not both.")
        return {"allclose": limits}
    if given and options.reference and not any(expected):
        raise UsageError("IREE's thresholds are for --expected_output; give --atol or --rtol.")
    if not any(expected) or not (given or _name(target).endswith(".vmfb")):
        return {}
    return [
        thresholds.checks(given, arguments.element(value)) if value else {} for value in expected
    ]


def _synthetic(source: Artifact, kind: str, number: str | None) -> Synthetic:
    try:
        if kind == "random":
            return Synthetic(source, seed=int(number or 0))
        return Synthetic(source, splat=float(number or ""))
    except ValueError:
        raise UsageError(
            "made-up weights are written random, random:SEED or splat:VALUE, such as splat:0.01."
        ) from None
