"""halo's own commands, as a plugin. Each has a module or a folder, imported when it is wanted."""

from collections.abc import Iterator

from halo_core._values.commands import Command
from halo_core._values.hooks import hookimpl

# By the heading in `halo --help`: each command, and its module.
_QUESTIONS = {
    "What can I run?": {"list": "list_cases", "devices": "devices"},
    "Is it still right, and still fast?": dict.fromkeys(
        ("check", "bench", "compile", "fetch"), "run.cli"
    ),
    "Which change, and which kernel, did it?": {
        name: f"{name}.cli" for name in ("compare", "bisect", "locate", "triage", "repro")
    },
    "Where does the time go, and can it be less?": {"profile": "profile.cli", "tune": "tune.cli"},
    "How do I run it where the hardware is?": {"pack": "pack.cli", "collect": "pack.cli"},
    "What did earlier runs find?": {name: name for name in ("report", "history", "accept")},
    "How do I set halo up, or extend it?": {
        name: name for name in ("worker", "toolchain", "cache", "new")
    },
}
_RECORDS = {
    "compare": ["Comparison"],
    "bisect": ["Bisection"],
    "locate": ["Location"],
    "triage": ["Change"],
    "profile": ["Profile"],
    "tune": ["Candidate", "Tuning"],
}


@hookimpl
def halo_commands() -> Iterator[Command]:
    for question, modules in _QUESTIONS.items():
        for name, module in modules.items():
            records = [f"{__name__}.{name}.record:{kind}" for kind in _RECORDS.get(name, ())]
            target = f"{__name__}.{module}:{name}_command"
            yield Command(name, target, question=question, records=records)


def every() -> dict[str, Command]:
    """Return halo's commands, and then those of the installed plugins."""
    import sys

    from halo_core._console.output import warn
    from halo_core._plan import registry
    from halo_core._values.version import __version__

    own = registry.Plugin("halo-core", "halo-core", __version__, sys.modules[__name__])
    plugins = [own, *registry.discover((), warn)]
    return dict(registry.Registry(plugins, (), warn, has_cases=lambda _: False).commands())
