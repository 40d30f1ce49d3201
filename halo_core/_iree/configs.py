"""A dispatch's lowering config: reading it from the compiler, and compiling with another."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from halo_core._ir import syntax
from halo_core._iree import phases
from halo_core._values.toolchain import Toolchain

_FOLDER = "configured"
_CONFIG = re.compile(r"#iree_\w+\.lowering_config(?=<)")
_PIPELINE = re.compile(r"#iree_codegen\.translation_info(?=<)")
_SIZE = re.compile(r"(?<=[\[ ])\d+")
_TILE_SIZES = re.compile(r"(?<!\w)(?!promote|\w*basis)\w+ = \[[\d, \[\]]*\]")


class Configured(NamedTuple):
    """One executable, once the compiler has chosen its pipeline and its tile sizes."""

    name: str
    text: str

    @property
    def config(self) -> str:
        """That of its root operation, which has the most to say."""
        return max(_attributes(_CONFIG, self.text), key=_weight, default="")

    @property
    def pipeline(self) -> str:
        return next(_attributes(_PIPELINE, self.text), "")

    @property
    def dispatches(self) -> list[str]:
        return re.findall(r'hal\.executable\.export (?:public )?@"?([^\s"]+)', self.text)

    def flag(self, config: str, path: Path) -> str:
        """Write the executable with another config, and return the flag that compiles it in."""
        path.write_text(self.text.replace(self.config, config), "utf-8")
        return f"--iree-hal-substitute-executable-configuration={self.name}={path}"


def _attributes(start: re.Pattern[str], text: str) -> Iterator[str]:
    return (text[at.start() : syntax.after_brackets(text, at.end())] for at in start.finditer(text))


def _weight(config: str) -> tuple[bool, int]:
    return "distribution" in config or "workgroup" in config, len(config)


def command(toolchain: Toolchain, source: str, flags: Sequence[str]) -> list[str]:
    dump = f"--iree-hal-dump-executable-configurations-to={_FOLDER}"
    tool = str(toolchain.tool("iree-compile"))
    return [tool, source, *flags, dump, "--compile-to=executable-configurations", "-o", phases.IR]


def read(folder: Path) -> list[Configured]:
    """Return the executables that `command` wrote."""
    texts = (path.read_text(errors="replace") for path in sorted((folder / _FOLDER).glob("*.mlir")))
    found = ((re.search(r'hal\.executable (?:\w+ )?@"?([^\s"]+)', text), text) for text in texts)
    return [Configured(name[1], text) for name, text in found if name]


def variations(config: str) -> Iterator[list[str]]:
    """Yield rounds of configs, in each of which one of the tile sizes in use is changed.

    It becomes 0; then 0 with all others inside a workgroup at 1, to keep vectors small; then 1.
    """
    levels = [
        [one for one in _SIZE.finditer(config, *sizes.span()) if int(one[0])]
        for sizes in _TILE_SIZES.finditer(config)
    ]

    def changed(sizes: dict[re.Match[str], int]) -> str:
        text = config
        for at in sorted(sizes, key=lambda at: -at.start()):
            text = f"{text[: at.start()]}{sizes[at]}{text[at.end() :]}"
        return text

    every, inner = ([at for level in some for at in level] for some in (levels, levels[1:]))
    yield [changed({at: 0}) for at in every]
    yield [changed(dict.fromkeys(inner, 1) | {at: 0}) for at in inner]
    yield [changed({at: 1}) for at in every if at[0] != "1"]
