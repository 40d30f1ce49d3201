"""The command line: it finds a command among the plugins', and turns errors into a status."""

import functools
import importlib
import os
import signal
import sys
from typing import Any

import click

from halo_core import _commands
from halo_core._console.output import FLAG_FILES, tell
from halo_core._system.faults import as_halo_error
from halo_core._values.errors import HaloError, UsageError, nearest
from halo_core._values.records import UNAVAILABLE, WRONG_USAGE
from halo_core._values.version import __version__

_every = functools.cache(_commands.every)


class _Halo(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_every())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # No plugin has to be loaded for one of halo's own.
        own = (command for command in _commands.halo_commands() if command.name == cmd_name)
        if not (found := next(own, None) or _every().get(cmd_name)):
            if not ctx.resilient_parsing:
                ctx.fail(f"There is no command {cmd_name!r}.{nearest(cmd_name, _every())}")
            return None
        module, _, name = found.target.partition(":")
        command: click.Command = getattr(importlib.import_module(module), name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            from halo_core._cli import pasted

            ctx.meta[FLAG_FILES] = pasted.flag_files(words)
            words = pasted.translate(words, command)
        return name, command, words

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _every()))
        for question in dict.fromkeys(one.question for one in _every().values()):
            formatter.write_paragraph()
            formatter.write_text(question)
            with formatter.indentation():
                formatter.write_dl(
                    (name.ljust(width), command.get_short_help_str(limit=200))
                    for name, one in _every().items()
                    if one.question == question and (command := self.get_command(ctx, name))
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as interrupt:
            tell("halo: interrupted.")
            ctx.exit(128 + (interrupt.args[0] if interrupt.args else signal.SIGINT))
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(128 + signal.SIGPIPE)
        except (HaloError, OSError, MemoryError) as error:
            tell(f"halo: {as_halo_error(error)}")
            ctx.exit(WRONG_USAGE if isinstance(error, UsageError) else UNAVAILABLE)


@click.group(cls=_Halo, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="halo")
def halo() -> None:
    """Learn whether a model compiled with IREE is still right and still fast.

    \b
    halo list                     what there is to run
    halo bench sdxl.punet_fp8     check a case, then time it
    halo check model.mlir --input=@x.npy --expected_output=@y.npy

    Exit status: 0 as expected; 1 a check, gate or xfail failed; 2 wrong usage, or nothing ran;
    3 a download, the disk or a device failed.
    """


def _interrupt(number: int, _: object) -> None:
    raise KeyboardInterrupt(number)


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        signal.signal(signal.SIGHUP, _interrupt)
    halo(prog_name="halo")
