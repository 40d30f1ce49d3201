"""The flags of IREE's own tools, as a bug report has them, turned into halo's options."""

import itertools
import re
from collections.abc import Iterator, Sequence

import click

from halo_core._console.output import warn
from halo_core._iree import flags as iree_flags
from halo_core._iree import thresholds
from halo_core._plan.arguments import unquoted
from halo_core._values.errors import UsageError

_COMPILER = re.compile(r"--?(iree|mlir)-.*")
_TAKES_A_VALUE = re.compile(
    r"--iree-.*-(target|target-device|backends|target-cpu|features|triple|opt-level)"
    r"|--iree-(input-type|opt-level|execution-model)"
)
_TIMING = re.compile(r"--(benchmark_.*|batch_.*|enable_output_processing)")
# They shape what the tools print, which halo does not show.
_PRINTING = re.compile(
    r"--(time_unit|output_max_element_count|dispatch_statistics|benchmark_"
    r"(format|out.*|color|time_unit|counters_tabular|context|.*aggregates_only))"
)
# IREE's flags are spelled with underscores. Any such is checked against the tool's own list.
_RUNTIME = re.compile(r"--(?!expected_|input)[a-z0-9]+(_[a-z0-9]+)+")


def translate(words: Sequence[str], command: click.Command) -> list[str]:
    """Return a command's arguments in its own spelling. Those that are its own already stay."""
    options = [param for param in command.params if isinstance(param, click.Option)]
    own = {name: option for option in options for name in option.opts}
    if "--run-flag" not in own:
        return list(words)
    end = words.index("--") if "--" in words else len(words)
    translated: list[str] = []
    modules = []
    for word in _flags(iter(words[:end]), own):
        name, equals, value = word.partition("=")
        if name in own or not name.startswith("-"):
            translated.append(word)
        elif name == "--module":
            modules.append(_module(unquoted(value)))
        elif _COMPILER.fullmatch(name):
            translated.append(f"--flag={word}")
        elif _PRINTING.fullmatch(name):
            warn(f"{name} is left out: halo reports the results itself.")
        elif _TIMING.fullmatch(name) and "--benchmark-flag" in own:
            translated.append(f"--benchmark-flag={name}{equals}{unquoted(value)}")
        elif _TIMING.fullmatch(name) or name == "--output":
            warn(f"{name} is left out: it means nothing to halo {command.name}.")
        elif thresholds.is_threshold(name) or _is_for_the_runtime(name, own):
            translated.append(f"--run-flag={name}{equals}{unquoted(value)}")
        else:
            translated.append(word)
    # As in IREE, only the last module's functions can be called. It goes first, where no option
    # can take it for its value.
    before = [f"--dependency={module}" for module in modules[:-1]]
    return [*modules[-1:], *before, *translated, *words[end:]]


def flag_files(words: Sequence[str]) -> list[str]:
    spaced = (f"{a}={b}" for a, b in itertools.pairwise(words) if a == "--flagfile")
    return [*spaced, *(word for word in words if word.startswith("--flagfile="))]


def _flags(words: Iterator[str], own: dict[str, click.Option]) -> Iterator[str]:
    """Yield the arguments, with each value joined to its flag and each flag file read."""
    for word in words:
        option = own.get(word)
        is_irees = word in ("--module", "--flagfile") or thresholds.is_threshold(word)
        is_irees = is_irees or bool(_TAKES_A_VALUE.fullmatch(word))
        takes_value = option and not option.is_flag and not isinstance(option.flag_value, str)
        if takes_value and not word.startswith("--"):
            yield from (word, *itertools.islice(words, 1))
            continue
        if "=" not in word and (takes_value or is_irees):
            word = "=".join([word, *itertools.islice(words, 1)])
        if not word.startswith("--flagfile="):
            yield word
            continue
        file = word.partition("=")[2]
        if not (flags := list(iree_flags.expand([word]))):
            raise UsageError(f"{file} holds no flags.")
        for flag in flags:
            name, equals, text = flag.partition("=")
            if not re.fullmatch(r"--?[\w-]+", name):
                raise UsageError(f"{file}: {flag[:60]!r} is not a flag.")
            if text != '""':  # The default, as `--help` writes it.
                yield f"{name}{equals}{unquoted(text)}"


def _module(value: str) -> str:
    if value in ("", "-"):
        raise UsageError("--module takes a file: save the module, and name it.")
    return value


def _is_for_the_runtime(name: str, own: dict[str, click.Option]) -> bool:
    return bool(_RUNTIME.fullmatch(name)) and name.replace("_", "-") not in own
