"""The part of a tool's log that matters, and the fault that it shows."""

import re
from collections.abc import Sequence

from halo_core._values.errors import Failure, Hang, ToolFailure
from halo_core._values.records import Fault

_ERROR = r"(?:^|(?<=: ))error: .*|LLVM ERROR: .*|Assertion .* failed.*"
_LOCATION = re.compile(r"(?<=^error: )loc\(.*?\): ")
_DIAGNOSTIC = r"(?:^|: )(?:error|warning|note|remark): "
# What differs between programs that one fault stops: symbols, types' contents and numbers.
_PARTICULAR = re.compile(r'@"[^"]*"|[@%][\w$.-]+|[\w$]*dispatch_\d+\w*|<.*>|(?<![A-Za-z])\d+')
_DISPATCH = re.compile(r"[\w$]+_dispatch_\d+_\w+")
# The innermost function of a stack dump, past those that handle the signal.
_FRAME = re.compile(r"#\d+ 0x\w+ (?!llvm::sys::|SignalHandler)(?:[\w:<>,*& ]*? )??(\w+(?:::\w+)+)")
# Frames of the signal's handler, of the pass manager, or with no name.
_PLUMBING = re.compile(
    r"llvm::sys::|OpToOpPassAdaptor|mlir::PassManager|llvm::function_ref|std::_Function_handler"
    r"|ThreadPool|SignalHandler|runIreecMain"
    r"|^ *#\d+ 0x\w+ +(\(|_*(libc|start|main|pthread|clone|raise|abort|gsignal|iree))"
)
_MOST_FRAMES = 8
_LONGEST = 400
_SAME_OPERATION = {"mmt4d": "matmul", "matvec": "matmul", "vecmat": "matmul", "online": "attention"}


def first_error(lines: Sequence[str], start: int = 0) -> tuple[int, str] | None:
    """Return the number of the line with the first error, and that error without its place."""
    matches = ((n, re.search(_ERROR, line)) for n, line in enumerate(lines[start:], start))
    return next(((number, _LOCATION.sub("", match[0])) for number, match in matches if match), None)


def trimmed(log: str) -> str:
    """Return a log with only the innermost frames of its stack dump that tell something."""
    lines, frames = [], 0
    for line in log.splitlines():
        if not re.match(r" *#\d+ 0x", line):
            lines += (
                [] if re.match(r"(?i)please (report|submit)|0\.\tProgram arg", line) else [line]
            )
        elif not _PLUMBING.search(line) and (frames := frames + 1) <= _MOST_FRAMES:
            lines.append(re.sub(r" 0x\w+| \(/\S+\)$", "", line)[:_LONGEST])
    return "\n".join(lines)


def is_diagnostic(line: str) -> bool:
    return re.search(_DIAGNOSTIC, line) is not None


def summary(dispatch: str) -> str:
    """Return what a dispatch's name says of its work, such as `matmul_4x8x16_f32`."""
    return re.sub(r"^.*?dispatch_\d+_?", "", dispatch)


def operation(dispatch: str) -> str:
    """Return a dispatch's operation, by a name that every release would give it."""
    word = summary(dispatch).removeprefix("batch_").partition("_")[0]
    return _SAME_OPERATION.get(word, word)


def fault_of(error: Failure, stage: str) -> Fault:
    """Return the fault of a job that failed in a stage."""
    diagnostic, named = "", None
    if isinstance(error, ToolFailure):
        first, named = first_error(error.log.splitlines()), _DISPATCH.search(error.log)
        diagnostic = first[1][:_LONGEST] if first else f"{error.tool} {error.ending}."
        if not first and (frame := _FRAME.search(error.log)):  # It tells one crash from another.
            diagnostic = f"{error.tool} {error.ending} in {frame[1]}."
    if isinstance(error, Hang):
        found = Fault(symptom="hang", diagnostic=str(error), signature="")
    elif stage in ("fetch", "compile"):  # An importer's log is all in its message.
        first = first_error(lines := str(error).splitlines()) or (0, lines[0])
        found = Fault(symptom="compile", diagnostic=diagnostic or first[1][:_LONGEST], signature="")
    else:
        found = Fault(
            symptom="wrong" if stage == "check" else "crash", diagnostic=diagnostic, signature=""
        )
    return in_dispatch(found, named and named[0])


def in_dispatch(fault: Fault, dispatch: str | None) -> Fault:
    """Return a fault with the dispatch that it is in, and the signature that follows.

    A compiler's diagnostic marks its fault. Of a crash, the dispatch says more.
    """
    by_dispatch = dispatch and fault.symptom != "compile"
    cause = operation(dispatch or "") if by_dispatch else _PARTICULAR.sub("", fault.diagnostic)
    signature = f"{fault.symptom}: {cause}"
    return Fault(
        symptom=fault.symptom, diagnostic=fault.diagnostic, dispatch=dispatch, signature=signature
    )
