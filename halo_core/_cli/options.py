"""The options that commands share, in groups."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import attrs
import click

from halo_core._errors import HaloError
from halo_core._options import Options
from halo_core._process import DEFAULT_TIMEOUT
from halo_core._session import Session
from halo_core._targets import OneOff
from halo_core._workshop import Observer

F = TypeVar("F", bound=Callable[..., Any])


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
    return [form for name in session.cases for form in (name.partition("@")[0], name)]


def _device_names(session: Session) -> list[str]:
    devices = session.registry.devices
    return [*devices, *(device.driver for device in devices.values() if not device.is_cpu)]


def group(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def many(flag: str, name: str, metavar: str, help: str, **more: Any) -> Callable[[F], F]:
    return click.option(flag, name, multiple=True, metavar=metavar, help=help, **more)


plugins = many("--plugin", "plugins", "FILE", "Load a plugin from this file too.", type=FILE)
iree = click.option(
    "--iree", metavar="VERSION_OR_PATH", help="An IREE release, a venv or a build folder."
)
json_file = click.option(
    "--json",
    "json_file",
    metavar="FILE",
    is_flag=False,
    flag_value="-",
    help="Write JSON, one object a line; - is standard output.",
)

selection = group(
    click.argument(
        "targets", nargs=-1, metavar="[TARGET]...", shell_complete=_completer(_case_names)
    ),
    many(
        "--device",
        "devices",
        "NAME",
        "Where to run; default cpu. hip, cuda and vulkan detect the card; hip:1 picks one.",
        shell_complete=_completer(_device_names),
    ),
    click.option("--sku", metavar="NAME", help="Take the card to be this SKU, such as mi300x."),
    many("--variant", "variants", "NAME", "A way to compile: default, O0 to O3, tuned, ..."),
    click.option(
        "-m", "tags", default="", metavar="EXPR", help='Select by tags: "hip and not slow".'
    ),
    click.option("-k", "names", default="", metavar="REGEX", help="Select by name."),
    plugins,
    many("--expectations", "expectations", "FILE", "Load these xfails and goldens too.", type=FILE),
    iree,
)

compiling = group(
    many("--flag", "flags", "FLAG", "Add a compiler flag: --flag=--iree-opt-level=O3."),
    click.option("--tuning-spec", metavar="PATH_OR_URL", help="Compile with this tuning spec."),
)

one_off = group(
    click.option("--function", metavar="NAME", help="For an .mlir file: the function to call."),
    many("--input", "inputs", "VALUE", "For an .mlir file: @x.npy, 2xf32=@x.bin or '2xf32=1 2'."),
    many("--expected_output", "expected", "VALUE", "For an .mlir file: a result, or (ignored)."),
    many(
        "--parameters",
        "parameters",
        "SCOPE=FILE",
        "For an .mlir file: its weights. random[:SEED] or splat:VALUE makes them up.",
    ),
    click.option("--atol", type=_Number(0), metavar="X", help="For an .mlir file: absolute limit."),
    click.option("--rtol", type=_Number(0), metavar="X", help="For an .mlir file: relative limit."),
)

jobs = click.option(
    "--jobs",
    "-j",
    type=click.IntRange(1),
    metavar="N",
    help="Parallel compiles; default one a core.",
)
shard = click.option(
    "--shard", metavar="I/N", help="Take part I, from 1, of the selection split N ways."
)
tls = group(
    click.option("--tls-ca-file", metavar="FILE", help="For a tls:// scheduler: the authority."),
    click.option("--tls-cert", metavar="FILE", help="For a tls:// scheduler: this certificate."),
    click.option("--tls-key", metavar="FILE", help="For a tls:// scheduler: its private key."),
)
cluster = group(
    click.option(
        "--cluster",
        metavar="ADDRESS",
        help="Send the jobs to this Dask scheduler's workers; local:N starts N of them here.",
    ),
    tls,
)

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
    click.option("--offline", is_flag=True, help="Use no network at all."),
    many("--mirror", "mirrors", "FROM=TO", "Rewrite a URL prefix."),
    click.option(
        "--second-cache",
        metavar="DIR_OR_URL",
        help="Copy downloads and compiles from this cache; default $HALO_SECOND_CACHE.",
    ),
)

measuring = group(
    many("--benchmark-flag", "benchmark_flags", "FLAG", "Add a flag for iree-benchmark-module."),
    click.option(
        "--launches", type=click.IntRange(1), metavar="N", help="Processes to time; default 5."
    ),
)

deciding = group(
    click.option(
        "--threshold",
        type=_share,
        default="2%",
        metavar="SHARE",
        help="A change within this counts as the same: 2% (the default) or 0.02.",
    ),
    click.option(
        "--budget",
        type=POSITIVE,
        default=30.0,
        metavar="SECONDS",
        help="The most time to spend sampling for one comparison; default 30.",
    ),
)

job = group(selection, compiling, one_off, limits)


def parse(values: dict[str, Any]) -> Options:
    """Take the shared options out of a command's arguments."""

    def take(kind: type[Any]) -> dict[str, Any]:
        return {name: values.pop(name) for name in attrs.fields_dict(kind) if name in values}

    return Options(one_off=OneOff(**take(OneOff)), **take(Options))
