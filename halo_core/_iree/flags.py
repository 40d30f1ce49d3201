"""Compiler flags: combining them, spelling them for one compiler, and the files that they name."""

import re
import shlex
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

from halo_core._system.files import read_text
from halo_core._values.errors import UsageError

TUNING_SPEC = "--iree-codegen-tuning-spec-path"
_TRANSFORM_LIBRARY = "--iree-codegen-transform-dialect-library"

# Options that mean the same, newest first.
_SYNONYMS = [
    ("--iree-rocm-target", "--iree-hip-target", "--iree-rocm-target-chip"),
    *(
        (f"--iree-rocm-{name}", f"--iree-hip-{name}")
        for name in ("waves-per-eu", "specialize-dispatches", "enable-tensor-ukernels")
    ),
    ("--iree-dispatch-creation-enable-aggressive-fusion", "--iree-flow-enable-aggressive-fusion"),
    (TUNING_SPEC, _TRANSFORM_LIBRARY),
]
_PREFETCH, _STAGES = "--iree-llvmgpu-enable-prefetch", "--iree-llvmgpu-prefetch-num-stages"
# Options that a compiler which lacks them can do without.
_DISPENSABLE = {"--iree-codegen-gpu-native-math-precision", "--iree-opt-level"}
# Setting the first overrides a device's choice of the others.
_SUPERSEDES = {
    "--iree-hal-target-backends": (
        "--iree-hal-target-device",
        "--iree-hal-local-target-device-backends",
    ),
    "--iree-llvmcpu-target-triple": ("--iree-llvmcpu-target-cpu",),
    "--iree-llvmcpu-target-cpu-features": ("--iree-llvmcpu-target-cpu",),
}
_STATISTICS = "--iree-scheduling-dump-statistics"
_NO_MODULE = {"--o", "--compile-to", "--output-format", "--version", "--help"}
_WRITES = re.compile(
    r"--(.*dump.*-(to|file)|.*-output-(path|file)|.*-dotgraph-to|.*-source-listing"
    r"|iree-parameter-(export|splat)|iree-opt-(export|splat)-parameters"
    r"|mlir-print-ir-tree-dir|mlir-pass-pipeline-crash-reproducer)"
)
_PRINTS = re.compile(
    r"--(mlir-(print-(?!op-on-diag|stacktrace).*|elide-.*|pretty-debuginfo|timing.*|output-format"
    r"|pass-statistics.*)|dump-pass-pipeline|print-(after|before|changed).*|time-passes)"
)
_RUNS_A_TOOL = re.compile(r"--.*(-executables-with|-linker-path|-ptxas-from)")
_TAKES_A_PATH = re.compile(r"--.*(path|paths|file|file-?name|library|spec|dir|s-from|objects?)")


def option(flag: str) -> str:
    """Return a flag's name, with two dashes: the compiler takes one or two."""
    return "--" + flag.partition("=")[0].lstrip("-")


def _meaning(flag: str) -> str:
    name = option(flag)
    return next((names[0] for names in _SYNONYMS if name in names), name)


def expand(flags: Iterable[str], depth: int = 0) -> Iterator[str]:
    """Yield the flags, with each `@FILE` or `--flagfile=FILE` replaced by those in the file."""
    for flag in flags:
        if not flag.startswith(("@", "--flagfile=")):
            yield flag
            continue
        path = Path(flag.removeprefix("@").removeprefix("--flagfile="))
        if depth > 8:
            raise UsageError(f"the flag file {path} includes itself.")
        lines = (line.strip() for line in read_text(path).splitlines())
        for line in (line for line in lines if line and not line.startswith(("#", "//"))):
            try:
                words = shlex.split(line) if flag.startswith("@") else [line]
            except ValueError as error:
                raise UsageError(f"{path}: {error} in {line!r}.") from None
            yield from expand(words, depth + 1)


def combine(device_flags: Sequence[str], later: Sequence[str]) -> list[str]:
    """Return a device's flags, less those that `later` sets (some would add up), then `later`."""
    later = [flag for flag in expand(later) if not option(flag).startswith(_STATISTICS)]
    for flag in later:
        if not flag.startswith("-"):
            raise UsageError(f"{flag!r} is not a compiler flag. Write each as --name=value.")
        if option(flag) in _NO_MODULE:
            raise UsageError(f"{flag} would leave no module to run. Try `halo repro`.")
    taken = {_meaning(flag) for flag in later}
    taken |= {other for name in taken for other in _SUPERSEDES.get(name, ())}
    return [*(flag for flag in expand(device_flags) if _meaning(flag) not in taken), *later]


def known_options(help_text: str) -> list[str]:
    return sorted({option(name) for name in re.findall(r"^\s*\[?(--?[\w-]+)", help_text, re.M)})


def translate(flag: str, known: Collection[str]) -> str | None:
    """Return `flag` as a compiler with these options spells it, or None if it needs none.

    A flag with no known translation is left for the compiler to refuse.
    """
    name, (_, equals, value) = option(flag), flag.partition("=")
    if name in known:
        return flag
    for names in (names for names in _SYNONYMS if name in names):
        return next((f"{other}{equals}{value}" for other in names if other in known), flag)
    if name == _PREFETCH and _STAGES in known:
        return None if value.lower() in ("false", "0") else f"{_STAGES}=2"
    if name == _STAGES and _PREFETCH in known and value in ("0", "1", "2"):
        return f"{_PREFETCH}={'true' if value == '2' else 'false'}"
    return None if name in _DISPENSABLE else flag


def names_spec(flag: str) -> bool:
    return _meaning(flag) == TUNING_SPEC


def without(flags: Sequence[str], flag: str, defaults: Sequence[str]) -> list[str]:
    """Return flags less an option, which goes back to its value among `defaults` if it has one."""
    kept = [other for other in flags if _meaning(other) != _meaning(flag)]
    return [*kept, *(other for other in defaults if _meaning(other) == _meaning(flag))]


def changes_types(flags: Sequence[str], *, has_doubles: bool) -> bool:
    """Tell whether the compiler will demote or promote some of a program's types."""
    found = (re.fullmatch(r"--?iree-input-(?:de|pro)mote-(\w+)[\w-]*(?:=(\w+))?", f) for f in flags)
    chosen = {"f64": True} | {one[1]: one[2] not in ("false", "0") for one in found if one}
    return any(is_on and (has_doubles or type != "f64") for type, is_on in chosen.items())


def targets_host(flag: str) -> bool:
    return flag.endswith(("=host", "=native"))


def names_cpu(flag: str) -> bool:
    """Tell whether the flag aims the CPU back end at something that this machine may not be."""
    is_target = re.fullmatch(r"--iree-llvmcpu-target-(cpu|cpu-features|triple)", option(flag))
    return is_target is not None and not targets_host(flag)


def writes_files(flag: str) -> bool:
    """Tell whether the flag asks for side output, which a cached compile would not write."""
    return _WRITES.fullmatch(option(flag)) is not None


def prints(flag: str) -> bool:
    """Tell whether the flag only has the compiler tell of its work, as in IR dumps and timings."""
    return _PRINTS.fullmatch(option(flag)) is not None


def runs_a_tool(flag: str) -> bool:
    """Tell whether the flag's value is a command, whose files have to stay where they are."""
    return _RUNS_A_TOOL.fullmatch(option(flag)) is not None


def with_absolute_output(flag: str) -> str:
    name, equals, value = flag.partition("=")
    scope, gap, path = value.partition("=") if "param" in name and "=" in value else ("", "", value)
    return flag if path in ("", "-") else f"{name}{equals}{scope}{gap}{Path(path).absolute()}"


def tool_on_path(flag: str) -> Path | None:
    """Return the program that a flag's command would find through PATH."""
    word = next(iter(flag.partition("=")[2].split()), "")
    found = shutil.which(word) if runs_a_tool(flag) and "/" not in word else None
    return Path(found) if found else None


def replace_paths(flag: str, replace: Callable[[Path], str]) -> str:
    """Return `flag`, with each file or folder that it reads replaced by `replace(path)`."""
    name, equals, value = flag.partition("=")
    takes_path = _TAKES_A_PATH.fullmatch(option(flag)) and not runs_a_tool(flag)

    def is_input(text: str) -> bool:
        # A bare word such as "local" or "host" is a setting, whatever lies in this folder.
        path = Path(text)
        try:
            if takes_path:
                return bool(text) and path.exists()
            return bool(re.search("[./]", text)) and path.is_file()
        except OSError:  # Too long for a name.
            return False

    if is_input(value):
        return f"{name}={replace(Path(value))}"
    before, at, entry_point = value.rpartition("@")
    if at and is_input(before):
        return f"{name}={replace(Path(before))}@{entry_point}"
    if names_spec(flag) and value:
        raise UsageError(f"the tuning spec {value} does not exist.")
    # A word before a bracket is the name of a pass.
    parts = re.split(r"([\w.-]*[({]|[=,}) ])", value)
    return name + equals + "".join(replace(Path(p)) if is_input(p) else p for p in parts)


def statistics(file: str) -> list[str]:
    return [f"{_STATISTICS}-format=json", f"{_STATISTICS}-file={file}"]
