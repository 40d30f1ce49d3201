"""Writes docs/options.md from the commands' own help: `python tests/options_page.py`."""

import re
from pathlib import Path

import click

from halo_core._cli import halo

PAGE = Path(__file__).parents[1] / "docs" / "options.md"


def commands(group, context, prefix=""):
    for name in group.list_commands(context):
        yield prefix + name, (command := group.get_command(context, name))
        if isinstance(command, click.Group):
            yield from commands(command, context, f"{name} ")


def heading(names, usual):
    if len(names) <= len(usual) / 2:
        return ", ".join(names)
    parts = {" except": sorted({*usual} - {*names}), ", and": sorted({*names} - {*usual})}
    return "Job commands" + "".join(
        f"{word} {', '.join(own)}" for word, own in parts.items() if own
    )


def text():
    context, takers, groups = click.Context(halo), {}, {}
    for name, command in sorted(commands(halo, context)):
        for option in command.params:
            if isinstance(option, click.Option) and not option.hidden:
                spelling, words = option.get_help_record(context)
                words = re.sub(r" +\[.*[<>].*\]$", "", words).replace("  ", " ")
                takers.setdefault(f"- `{spelling}`: {words}\n", []).append(name)
    for line, names in takers.items():
        groups.setdefault(tuple(names), []).append(line)
    (usual,) = (names for line, names in takers.items() if "`--flag " in line)
    parts = [
        "# Options\n\nThis page is generated from `halo COMMAND --help`. "
        f"The job commands are {', '.join(usual)}.\n"
    ]
    for names in sorted(groups, key=lambda names: (-len(names), names)):
        parts.append(f"### {heading(names, usual)}\n\n{''.join(groups[names])}")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(text())
