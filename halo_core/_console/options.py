"""The options that commands share, in groups."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
from msgspec import Struct

from halo_core._run.session import Session
from halo_core._system.progress import Observer
from halo_core._values.errors import HaloError
from halo_core._values.options import DEFAULT_TIMEOUT, Options

F = TypeVar("F", bound=Callable[..., Any])
S = TypeVar("S", bound=Struct)


class _Number(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number

    def _describe_range(self) -> str:
        return f"x{'>' if self.min_open else '>='}0"


POSITIVE = _Number(0, min_open=True)
FILE = click.Path(dir_okay=False, path_type=Path)


def _share(text: str) -> float:
    share = float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    if not 0 <= share < (math.inf if "%" in text else 1):
        raise ValueError(f"{text} is not a share such as 2% or 0.02.")
    return share


def _completer(names: Callable[[Session], list[str]]) -> Callable[..., list[Any]]:
    def complete(ctx: click.Context, param: click.Parameter, start: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        try:
            known = names(Session(Options(plugins=ctx.params.get("plugins") or ()), Observer()))
        except HaloError:
            known = []
        found = [name for name in dict.fromkeys(known) if name.startswith(start)]
        return found or [CompletionItem(start, type="file")]

    return complete


def _case_names(session: Session) -> list[str]:
    return [form for name in session.catalogue.cases for form in (name.partition("@")[0], name)]


def _device_names(session: Session) -> list[str]:
    devices = session.registry.devices
    return [*devices, *(device.driver for device in devices.values() if not device.is_cpu)]


def group(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def one(*names: str, **more: Any) -> Callable[[F], F]:
    """Declare an option of one value. Given two, click by itself would keep the last in silence."""
    default = more.pop("default", None)

    def only(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> str | None:
        if len(set(values)) > 1:
            raise click.BadParameter(f"it takes one value, and has {' and '.join(values)}.")
        return values[0] if values else default

    return click.option(*names, multiple=True, callback=only, **more)


def many(flag: str, name: str, metavar: str, help: str, **more: Any) -> Callable[[F], F]:
    return click.option(flag, name, multiple=True, metavar=metavar, help=help, **more)


plugins = many("--plugin", "plugins", "FILE", "Load a plugin from this file too.", type=FILE)
iree = one(
    "--iree",
    metavar="VERSION_OR_PATH",
    help="An IREE release, latest, nightly, a venv or a build folder.",
)
json_file = click.option(
    "--json",
    "json_file",
    metavar="FILE",
    is_flag=False,
    flag_value="-",
    help="Write JSON, one object a line; - is standard output.",
)

devices = many(
    "--device",
    "devices",
    "NAME",
    "Where to run; default cpu. hip, cuda and vulkan detect the card; hip:1 picks one.",
    shell_complete=_completer(_device_names),
)
expectations = many(
    "--expectations", "expectations", "FILE", "Load these xfails and goldens too.", type=FILE
)
flags = many("--flag", "flags", "FLAG", "Add a compiler flag: --flag=--iree-opt-level=O3.")

selection = group(
    click.argument(
        "targets", nargs=-1, metavar="[TARGET]...", shell_complete=_completer(_case_names)
    ),
    devices,
    one("--sku", metavar="NAME", help="Take the card to be this SKU, such as mi300x."),
    many("--variant", "variants", "NAME", "A way to compile: default, O0 to O3, tuned, ..."),
    one("-m", "tags", default="", metavar="EXPR", help='Select by tags: "hip and not slow".'),
    one("-k", "names", default="", metavar="REGEX", help="Select by name."),
    plugins,
    expectations,
    click.option("--config", type=FILE, metavar="FILE", help="An operator suite's config."),
    iree,
)

compiling = group(
    flags,
    many("--dim", "dims", "NAME=SIZE", "Size a dynamic dimension of a model that is imported."),
    one("--tuning-spec", metavar="PATH_OR_URL", help="Compile with this tuning spec."),
)

one_off = group(
    one("--function", metavar="NAME", help="For an .mlir file: the function to call."),
    many(
        "--input",
        "inputs",
        "VALUE",
        "For an .mlir file: @x.npy, 2xf32=@x.bin, '2xf32=1 2' or random.",
    ),
    many("--expected_output", "expected", "VALUE", "For an .mlir file: a result, or (ignored)."),
    many(
        "--parameters",
        "parameters",
        "SCOPE=FILE",
        "For an .mlir file: its weights. random[:SEED] or splat:VALUE makes them up.",
    ),
    click.option("--atol", type=_Number(0), metavar="X", help="For an .mlir file: absolute limit."),
    click.option("--rtol", type=_Number(0), metavar="X", help="For an .mlir file: relative limit."),
    many("--dependency", "dependencies", "FILE", "For an .mlir file: a module to load before it."),
    many("--run-flag", "run_flags", "FLAG", "Add a flag for IREE's runtime tools."),
)

jobs = click.option(
    "--jobs",
    "-j",
    type=click.IntRange(1),
    metavar="N",
    help="Parallel compiles; default one a core.",
)
shard = one("--shard", metavar="I/N", help="Take part I, from 1, of the selection split N ways.")
tls = group(
    click.option("--tls-ca-file", metavar="FILE", help="For a tls:// scheduler: the authority."),
    click.option("--tls-cert", metavar="FILE", help="For a tls:// scheduler: this certificate."),
    click.option("--tls-key", metavar="FILE", help="For a tls:// scheduler: its private key."),
)
cluster = group(
    one(
        "--cluster",
        metavar="ADDRESS",
        help="Send the jobs to this Dask scheduler's workers; local:N starts N of them here.",
    ),
    tls,
)
on = one("--on", metavar="WHERE", help="Run on ssh://HOST, or in the GPU `simulator`.")

limits = group(
    click.option(
        "--timeout",
        type=POSITIVE,
        default=DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help=f"The limit for each step; default {DEFAULT_TIMEOUT:g}.",
    ),
    click.option("--deadline", type=POSITIVE, metavar="SECONDS", help="The limit for the run."),
    jobs,
    click.option("--quiet", "-q", is_flag=True, help="Show no progress."),
    click.option("--offline", is_flag=True, help="Use no network at all."),
    many("--mirror", "mirrors", "FROM=TO", "Rewrite a URL prefix."),
    many(
        "--find-links",
        "find_links",
        "DIR_OR_URL",
        "Take nightly wheels from here; default $HALO_FIND_LINKS, or else IREE's page.",
    ),
    one(
        "--second-cache",
        metavar="DIR_OR_URL",
        help="Copy downloads and compiles from this cache; default $HALO_SECOND_CACHE.",
    ),
)

benchmark_flags = many(
    "--benchmark-flag", "benchmark_flags", "FLAG", "Add a flag for iree-benchmark-module."
)
measuring = group(
    benchmark_flags,
    click.option(
        "--launches", type=click.IntRange(1), metavar="N", help="Processes to time; default 5."
    ),
)

history = click.option(
    "--history",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="The history folder; default: the one in the data folder.",
)
baseline = click.option(
    "--baseline",
    type=click.Choice(["history"]),
    help="Hold each time against its own recent runs, in place of a golden.",
)
resume = click.option(
    "--resume",
    type=FILE,
    metavar="FILE",
    help="Finish the run that wrote this --json file, given the same targets and options.",
)
keeping = group(
    resume,
    history,
    many("--label", "labels", "TEXT", "Mark this run's records, say with a commit."),
)


def folder(name: str, help: str, *, required: bool = False) -> Callable[[F], F]:
    path = click.Path(file_okay=False, path_type=Path)
    return click.option(
        "-o", "--output", name, required=required, type=path, metavar="DIR", help=help
    )


def threshold(default: str) -> Callable[[F], F]:
    return click.option(
        "--threshold",
        type=_share,
        default=default,
        metavar="SHARE",
        help=f"A change within this counts as the same: 2% or 0.02, say; default {default}.",
    )


budget = click.option(
    "--budget",
    type=POSITIVE,
    default=30.0,
    metavar="SECONDS",
    help="The most time to spend sampling for one comparison; default 30.",
)
deciding = group(threshold("2%"), budget)

reference = one(
    "--reference",
    metavar="NAME",
    help="Take the right outputs from interpreter, device:NAME, iree:VERSION, a plugin or none.",
)

anywhere = group(cluster, on)
job = group(selection, compiling, one_off, reference, limits)


def parse(values: dict[str, Any]) -> Options:
    """Take the shared options out of a command's arguments."""

    return take(Options, values)


def take(kind: type[S], values: dict[str, Any]) -> S:
    return kind(**{name: values.pop(name) for name in kind.__struct_fields__ if name in values})


def resumes(values: dict[str, Any]) -> bool:
    """Tell whether a command goes on from an earlier run, whose files its -o may hold."""
    return bool(values.get("resume")) and values["resume"].exists()
