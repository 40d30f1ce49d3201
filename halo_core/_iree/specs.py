"""Tuning specs: the operations that one can match, writing one, and what it matched."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import attrs

from halo_core import _ir
from halo_core._ir import DYNAMIC, Op, Value, syntax
from halo_core._ir.printer import Printer
from halo_core._iree import phases
from halo_core._values.toolchain import Toolchain

KNOBS = "--iree-codegen-emit-pipeline-constraints"
HEADING = "// A tuning spec, written by halo tune"
_FOLDER, _PASS = "matched", "iree-codegen-materialize-user-configs"
_ENTRY = "tuning_entry"  # On each matched operation, so that dumps say which entry applied.
_REDUCING = re.compile(r"linalg\.(\w*(matmul|matvec|vecmat|conv)|contract|reduce)|.*attention")
_OP, _PARAM = "!transform.any_op", "!transform.any_param"
_READ = "{transform.readonly}"


class Config(NamedTuple):
    """How one dispatch is compiled, as the text of its attributes."""

    lowering: str
    translation: str
    decomposition: str = ""  # The configs of the two matmuls in a GPU's attention.


@attrs.frozen
class Root:
    """The operation that decides how a dispatch is compiled."""

    dispatch: str
    op: Op  # As a spec meets it.
    config: Config  # The compiler's own choice.
    constraints: Sequence[Op]  # The legal knobs, for each pipeline that the compiler describes.
    vector_bytes: int

    @property
    def pattern(self) -> str:
        """The block that matches it. Dispatches with the same one share an entry."""
        op = attrs.evolve(self.op, operands=[Value(value.type) for value in self.op.operands])
        printer = Printer(locations=False)
        return f"^bb0({printer.typed(op.operands)}):\n{''.join(printer.op(op, '      '))}"


class Entry(NamedTuple):
    name: str
    pattern: str
    config: Config
    comment: str = ""


def command(toolchain: Toolchain, source: str, flags: Sequence[str]) -> list[str]:
    """Return the compile that prints each dispatch once a spec is applied, and then configured."""
    printing = [f"--mlir-print-ir-after={_PASS}", f"--mlir-print-ir-tree-dir={_FOLDER}"]
    phase = "executable-configurations"
    return phases.generic_command(phase, toolchain, source, flags, [*printing, *phases.BRIEF])


def _functions(folder: Path) -> Iterator[Op]:
    for path in sorted((folder / _FOLDER).rglob("*.mlir")):
        text = path.read_text("utf-8", "replace").partition("\n")[2]
        yield from (op for op in _ir.parse(text).op.walk() if op.name == "func.func")


def roots(folder: Path) -> list[Root]:
    """Return those with a reduction, static shapes and no encodings, from `command`'s folder."""
    ops = list(_ir.read(folder / phases.IR).op.walk())
    configured = {op.symbol: op for op in ops if "translation_info" in op.annotations}
    targets = (op.properties.get("target", "") for op in ops if op.name.endswith(".variant"))
    width = re.search(r"native_vector_size = (\d+)", " ".join(targets))
    found = []
    for function in (one for one in _functions(folder) if one.symbol in configured):
        after = configured[function.symbol]
        before, chosen = ([*filter(_reduces, one.body.ops)] for one in (function, after))
        if not before or len(before) != len(chosen):
            continue
        op, lowering = before[-1], chosen[-1].annotations.get("lowering_config")
        if lowering and all(t == t.plain and DYNAMIC not in t.shape for t in op.operand_types):
            decomposition = chosen[-1].properties.get("decomposition_config", "")
            config = Config(lowering, after.annotations["translation_info"], decomposition)
            knobs = [one for one in after.body.ops if one.name.endswith("smt.constraints")]
            found.append(Root(function.symbol, op, config, knobs, int(width[1]) if width else 16))
    return found


def _reduces(op: Op) -> bool:
    return "reduction" in op.properties.get("iterator_types", "") or bool(_REDUCING.match(op.name))


def matches(folder: Path) -> dict[str, str]:
    """Return the name of the entry that each dispatch got, from `command`'s folder."""
    return {
        function.symbol: op.attributes[_ENTRY]
        for function in _functions(folder)
        for op in function.walk()
        if _ENTRY in op.annotations
    }


def entries(path: Path) -> list[str]:
    """Return the names of a spec's entries, if halo wrote it."""
    text = path.read_text("utf-8-sig", "replace") if path.is_file() else ""
    return re.findall(r"@(\w+) -> @apply", text) if HEADING in text else []


def text(entries: Sequence[Entry]) -> str:
    applied = ", ".join(f"@{e.name} -> @{_action(bool(e.config.decomposition))}" for e in entries)
    actions = sorted({bool(entry.config.decomposition) for entry in entries})
    marks = "iree_codegen.tuning_spec_with_default_entrypoint, transform.with_named_sequence"
    return f"""\
module attributes {{{marks}}} {{
{"".join([*map(_applying, actions), *map(_matcher, entries)])}\
  transform.named_sequence @__kernel_config(%module: {_OP} {{transform.consumed}}) -> {_OP}
      attributes {{iree_codegen.tuning_spec_entrypoint}} {{
    %tuned = transform.foreach_match in %module {applied} : ({_OP}) -> {_OP}
    transform.yield %tuned : {_OP}
  }}
}}
"""


def commented(spec: str, heading: Sequence[str], entries: Sequence[Entry]) -> str:
    """Return a spec that says what made it, with each entry's comment."""
    for entry in entries:
        start = f"  transform.named_sequence @{entry.name}("
        spec = spec.replace(start, f"\n  // {entry.comment}\n{start}")
    lines = (" ".join(line.splitlines()) for line in heading)
    return HEADING + "\n// ".join(lines) + f"\n{spec}"


def _action(has_decomposition: bool) -> str:
    return "apply_attention_config" if has_decomposition else "apply_config"


def _attributes(has_decomposition: bool) -> list[str]:
    return [_ENTRY, "compilation_info", *["decomposition_config"] * has_decomposition]


def _applying(has_decomposition: bool) -> str:
    names = _attributes(has_decomposition)
    arguments = "".join(f", %{name}: {_PARAM} {_READ}" for name in names)
    steps = "".join(f'    transform.annotate %op "{n}" = %{n} : {_OP}, {_PARAM}\n' for n in names)
    start = f"  transform.named_sequence @{_action(has_decomposition)}"
    return f"{start}(%op: {_OP} {_READ}{arguments}) {{\n{steps}    transform.yield\n  }}\n"


def _matcher(entry: Entry) -> str:
    lowering, translation, decomposition = entry.config
    info = f"lowering_config = {lowering}, translation_info = {translation}"
    texts = syntax.quoted(entry.name), f"#iree_codegen.compilation_info<{info}>", decomposition
    values: Mapping[str, str] = dict(zip(_attributes(bool(decomposition)), texts, strict=False))
    types = ", ".join([_OP, *[_PARAM] * len(values)])
    constants = (
        f"    %{n} = transform.param.constant {v} -> {_PARAM}\n" for n, v in values.items()
    )
    return f"""\
  transform.named_sequence @{entry.name}(%op: {_OP} {_READ}) -> ({types}) {{
    %ins, %outs = transform.iree.match.cast_compatible_dag_from_root %op {{
    {entry.pattern}    }} : ({_OP}) -> (!transform.any_value, !transform.any_value)
{"".join(constants)}    transform.yield %op, %{", %".join(values)} : {types}
  }}
"""


def is_excluded_by(flag: str) -> bool:
    """Tell whether a flag gives contractions a layout and a kernel that no spec can change."""
    return bool(re.match(r"--iree-[\w-]*(data-tiling|ukernels)(?!=(false|0|none)$)", flag))
