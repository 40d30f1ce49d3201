"""Reading the generic form, printed with no aliases: `--mlir-print-local-scope`."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path

from halo_core._ir import syntax
from halo_core._ir.tree import Block, IrModule, Op, Value
from halo_core._ir.types import FunctionType, Type
from halo_core._values.errors import UsageError

TRAILER = "\n{-#\n"
_HEAD = re.compile(r'\s*(?:(%[^=]*) = )?"([\w.$-]+)"\(([^)]*)\)(?:\[([^\]]*)\])?')
_LABEL = re.compile(r"\s*(\^\w+)(?:\((.*)\))?:(?: *//.*)?$", re.M)
_HEADING = re.compile(r"//.*")  # Of a dump between passes.
_END = re.compile(r"\s*\}")
_SIGNATURE = re.compile(r" : (.*?)(?: (loc\(.*))?$", re.M)
_NAME = re.compile(r"(%[\w$.-]+)(?::(\d+))?")


def read(path: Path, emptied: Sequence[str] = ()) -> IrModule:
    """Return a file's module. The operations named in `emptied` lose their regions, unread."""
    try:
        return parse(path.read_text("utf-8"), emptied)
    except (UnicodeError, UsageError) as error:
        raise UsageError(f"{path} is not MLIR in generic form: {error}") from None


def parse(text: str, emptied: Sequence[str] = ()) -> IrModule:
    """Return the module in a text. Any other operation is given one to stand in."""
    code, mark, resources = text.partition(TRAILER)
    parser = _Parser(code, emptied)
    parser.position = len(heading[0]) if (heading := _HEADING.match(code)) else 0
    try:
        op = parser.op({})
    except (ValueError, KeyError) as error:
        line = code.count("\n", 0, parser.position) + 1
        raise UsageError(f"line {line}: {error}.") from None
    if op.name != "builtin.module":
        op = Op("builtin.module", regions=[[Block(ops=[op])]])
    return IrModule(op, mark + resources)


class _Parser:
    def __init__(self, text: str, emptied: Sequence[str]) -> None:
        self._text, self._emptied, self.position = text, emptied, 0
        self._scope = collections.ChainMap[str, Value]()
        self._forward: dict[str, Value] = {}  # Used above the block that defines them.

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self.position):
            self.position = found.end()
        return found

    def _take(self, word: str) -> bool:
        if found := self._text.startswith(word, self.position):
            self.position += len(word)
        return found

    def _dictionary(self, opening: str) -> dict[str, str]:
        if not self._take(opening):
            return {}
        start = self.position
        self.position = syntax.after_brackets(self._text, start - len(opening))
        return syntax.entries(self._text[start : self.position - len(opening.strip())])

    def _define(self, name: str, type: Type) -> Value:
        value = self._scope[name] = self._forward.pop(name, Value(type))
        return value

    def _use(self, name: str, type: Type) -> Value:
        return self._scope.get(name) or self._forward.setdefault(name, Value(type))

    def op(self, targets: dict[Op, list[str]]) -> Op:
        """Read an operation. `targets` gets the labels that it branches to."""
        if not (head := self._match(_HEAD)):
            raise ValueError("an operation belongs here")
        properties, regions = self._dictionary(" <{"), []
        if head[2] in self._emptied and self._take(" ({"):
            end = (
                "\n" + " " * (len(line := head[0].rpartition("\n")[2]) - len(line.lstrip())) + "})"
            )
            self.position = self._text.index(end, self.position) + len(end)
        elif self._take(" ({"):
            regions.append(self._region())
            while self._take(", {"):
                regions.append(self._region())
            self._take(")")
        annotations = self._dictionary(" {")
        if not (tail := self._match(_SIGNATURE)):
            raise ValueError(f"{head[2]} lacks its type")
        taken, given = FunctionType.parse(tail[1])
        used = zip(head[3].split(", ") if head[3] else (), taken, strict=True)
        operands = [self._use(name, type) for name, type in used]
        names = [
            f"{name}#{number}" if count else name
            for name, count in _NAME.findall(head[1] or "")
            for number in range(int(count or 1))
        ]
        results = [self._define(name, type) for name, type in zip(names, given, strict=True)]
        op = Op(head[2], operands, results, properties, annotations, regions, (), tail[2] or "")
        if head[4]:
            targets[op] = head[4].split(", ")
        return op

    def _region(self) -> list[Block]:
        self._scope = self._scope.new_child()
        blocks, labels, targets = list[Block](), dict[str, int](), dict[Op, list[str]]()
        while not self._match(_END):
            if (label := self._match(_LABEL)) or not blocks:
                labels[label[1] if label else ""] = len(blocks)
                listed = syntax.split(label[2] or "") if label else []
                pairs = (each.partition(" loc(")[0].split(": ", 1) for each in listed)
                ops: list[Op] = []
                blocks.append(Block([self._define(n, Type.parse(t)) for n, t in pairs], ops))
            else:
                ops.append(self.op(targets))
        for op, names in targets.items():
            op.successors = [labels[name] for name in names]
        self._scope = self._scope.parents
        return blocks
