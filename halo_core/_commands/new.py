import re
import string
from pathlib import Path

import click

from halo_core._values.errors import UsageError
from halo_core._values.version import __version__

_SCAFFOLD = Path(__file__).parents[1] / "_scaffold"


@click.command("new")
@click.argument("name")
def new_command(name: str) -> None:
    """Write halo-plugin-NAME, a working plugin to start from."""
    name = name.removeprefix("halo-plugin-")
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name):
        raise UsageError(
            f"{name!r} cannot name a plugin: use a-z, digits, - and _, as in flux-dev."
        )
    folder, package = Path(f"halo-plugin-{name}"), f"halo_plugin_{name.replace('-', '_')}"
    if folder.exists():
        raise UsageError(f"{folder} exists already.")
    for template in _SCAFFOLD.rglob("*.in"):
        relative = str(template.relative_to(_SCAFFOLD).with_suffix(""))
        path = folder / relative.replace("PACKAGE", package)
        path.parent.mkdir(parents=True, exist_ok=True)
        text = string.Template(template.read_text(encoding="utf-8"))
        path.write_text(text.substitute(name=name, package=package, version=__version__))
    click.echo(f"Wrote {folder}. Next:\n\n    pip install -e ./{folder}\n    halo bench {name}")
