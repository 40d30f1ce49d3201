"""pytest's entry point for halo. Every pytest run loads it, so it only declares the options."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest

# Each is `--halo-NAME` here, and `--NAME` on halo's own command line.
_PASSED_ON = {
    "device": "NAME",
    "sku": "NAME",
    "variant": "NAME",
    "flag": "FLAG",
    "iree": "VERSION_OR_PATH",
    "plugin": "FILE",
    "expectations": "FILE",
    "mirror": "FROM=TO",
    "timeout": "SECONDS",
    "launches": "N",
    "resume": "FILE",
    "baseline": "history",
}


def pytest_addoption(parser: "pytest.Parser") -> None:
    add = parser.getgroup("halo", "models compiled with IREE").addoption
    add("--halo", action="append", metavar="TARGET", help="Collect a test for each of its jobs.")
    add(
        "--halo-command",
        choices=["compile", "check", "bench"],
        default="bench",
        help="How far to take each job; default bench.",
    )
    for name, metavar in _PASSED_ON.items():
        add(f"--halo-{name}", action="append", metavar=metavar, help=f"As halo's --{name}.")
    add("--halo-offline", action="store_true", help="As halo's --offline.")
    add("--halo-option", action="append", metavar="OPTION", help="Any other, as --name=value.")


def pytest_configure(config: "pytest.Config") -> None:
    if not (targets := config.getoption("halo")):
        return
    from halo_core import _pytest

    argv = [
        f"--{name}={value}"
        for name in _PASSED_ON
        for value in config.getoption(f"halo_{name}") or ()
    ]
    argv += ["--offline"] if config.getoption("halo_offline") else []
    argv += [*(config.getoption("halo_option") or ()), "--", *targets]
    config.pluginmanager.register(_pytest.JobsPlugin(config, argv), "halo-jobs")
