"""What plugins declare about commands, and about what `--on` names."""

from collections.abc import Callable, Sequence

import attrs

from halo_core._values.artifacts import import_string


@attrs.frozen
class Command:
    """A subcommand. `target` names a `click.Command`, which is imported only when it is wanted.

    `question` is its heading in `halo --help`. `records` names the classes of its own records.
    """

    name: str
    target: str = attrs.field(converter=import_string)
    question: str = attrs.field(default="What else is installed?", kw_only=True)
    records: Sequence[str] = attrs.field(default=(), kw_only=True)


@attrs.frozen
class RunnerScheme:
    """A kind of address for `--on`, such as `ssh` in `ssh://lab`.

    `shell(address)` returns the command that runs one more argument, a line of shell, on that
    machine, with standard input and output connected. It raises `UsageError` for a bad address.
    """

    name: str
    shell: Callable[[str], Sequence[str]]
