"""Loading plugins, and gathering what they yield. There is no global state."""

import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy
from msgspec import Struct

from halo_core import _builtin
from halo_core._builtin.devices import RESERVED
from halo_core._cache.store import fingerprint
from halo_core._plan import entry_points
from halo_core._plan.expectations import FILE_NAME
from halo_core._system import sources
from halo_core._system.faults import describe
from halo_core._values import hooks
from halo_core._values.cases import Case, Variant
from halo_core._values.commands import Command, RunnerScheme
from halo_core._values.devices import Device, chip_of
from halo_core._values.errors import UsageError, nearest
from halo_core._values.importers import Importer
from halo_core._values.references import Reference
from halo_core._values.results import Check, Fetcher, Metric, Result
from halo_core._values.toolchain import Toolchain
from halo_core._values.version import __version__

Warn = Callable[[str], None]

_HOOKS: Mapping[str, type] = {
    "halo_cases": Case,
    "halo_checks": Check,
    "halo_commands": Command,
    "halo_devices": Device,
    "halo_fetchers": Fetcher,
    "halo_importers": Importer,
    "halo_metrics": Metric,
    "halo_references": Reference,
    "halo_runners": RunnerScheme,
    "halo_variants": Variant,
}
_NAMED_BY: Mapping[type, str] = {Fetcher: "scheme", Importer: "suffix"}
# They take no arguments.
_STATIC = ("halo_devices", "halo_checks", "halo_fetchers", "halo_importers", "halo_references")


class Plugin(Struct, frozen=True, eq=False, dict=True):
    name: str  # Its entry point's name, or its file.
    distribution: str
    version: str | None
    code: object

    @property
    def module(self) -> str:
        return getattr(self.code, "__name__", None) or type(self.code).__module__

    @functools.cached_property
    def expectations(self) -> Path | None:
        file = getattr(self.code, "__file__", None)
        path = file and Path(file).with_name(FILE_NAME)
        return path if path and path.is_file() else None

    @functools.cached_property
    def callers(self) -> Mapping[str, pluggy.HookCaller]:
        """The hooks that it implements, each as a function that calls this plugin alone."""
        manager, used = pluggy.PluginManager(entry_points.GROUP), []
        specs, functions = ModuleType("specs"), ModuleType(self.module)  # pluggy reads every name.
        for name, member in inspect.getmembers(self.code, inspect.isroutine):
            options = manager.parse_hookimpl_opts(self.code, name)
            hook = (options and options.get("specname")) or name
            if options is not None and hook not in _HOOKS:
                hint = nearest(hook, _HOOKS)
                raise UsageError(f"the plugin {self.name} has an unknown hook {hook}.{hint}")
            if options is not None:
                setattr(specs, hook, getattr(hooks, hook))
                setattr(functions, name, member)
                used.append(hook)
            elif member.__name__ in _HOOKS:
                raise UsageError(f"{name} in the plugin {self.name} lacks @hookimpl.")
        try:
            if used:
                manager.add_hookspecs(specs)
                manager.register(functions, self.name)
        except (pluggy.PluginValidationError, ValueError) as error:
            raise UsageError(f"the plugin {self.name} cannot be registered: {error}") from None
        return {hook: getattr(manager.hook, hook) for hook in used}


class Registry:
    """What the plugins offer, by name. A broken plugin is left out, with a warning."""

    def __init__(
        self,
        plugins: Iterable[Plugin],
        targets: Sequence[str],
        warn: Warn,
        *,
        has_cases: Callable[[Plugin], bool] = lambda plugin: True,
    ) -> None:
        """Only plugins that pass `has_cases` are asked for theirs."""
        self._warn = warn
        self.plugins: list[Plugin] = []
        offers: dict[str, list[tuple[Plugin, Any]]] = {hook: [] for hook in _HOOKS}
        objectors = []
        for plugin in plugins:
            callers = plugin.callers
            try:
                cases = _cases(plugin, targets) if has_cases(plugin) else []
                found = {hook: _call(plugin, hook) for hook in _STATIC if hook in callers}
            except (Exception, SystemExit) as error:
                warn(f"the plugin {plugin.name} is broken, and left out: {describe(error)}")
                continue
            self.plugins.append(plugin)
            if cases is None:
                objectors.append(plugin)
            for hook, values in {"halo_cases": cases or [], **found}.items():
                offers[hook] += [(plugin, value) for value in values]
        if objectors:  # Several plugins may take folders, so an objection may be to another's.
            taken = {alias for _, case in offers["halo_cases"] for alias in case.aliases}
            rest = tuple(target for target in targets if target not in taken)
            for plugin in objectors:
                cases = _call(plugin, "halo_cases", targets=rest)
                offers["halo_cases"] += [(plugin, case) for case in cases]
        self.cases: Mapping[str, Case] = _by_name("case", offers["halo_cases"])
        self.devices: Mapping[str, Device] = _by_name("device", _devices(offers["halo_devices"]))
        self.checks: Mapping[str, Check] = _by_name("check", offers["halo_checks"])
        self.fetchers: Mapping[str, Fetcher] = _by_name("URL scheme", offers["halo_fetchers"])
        self.importers: Mapping[str, Importer] = _by_name("suffix", offers["halo_importers"])
        self.references: Mapping[str, Reference] = _by_name("reference", offers["halo_references"])
        self.owners = {case.name: plugin for plugin, case in offers["halo_cases"]}
        self._providers = {hook: [p for p in self.plugins if hook in p.callers] for hook in _HOOKS}

    def variants(self, case: Case, device: Device, toolchain: Toolchain) -> Mapping[str, Variant]:
        offers = self._gather("halo_variants", case=case, device=device, toolchain=toolchain)
        return _by_name("variant", offers)

    def commands(self) -> Mapping[str, Command]:
        return _by_name("command", self._gather("halo_commands"))

    def runners(self) -> Mapping[str, RunnerScheme]:
        return _by_name("runner", self._gather("halo_runners"))

    def metrics(self, result: Result) -> Mapping[str, Metric]:
        return _by_name("metric", self._gather("halo_metrics", result=result))

    @property
    def versions(self) -> dict[str, str | None]:
        return {plugin.distribution: plugin.version for plugin in self.plugins}

    def _gather(self, hook: str, **arguments: object) -> list[tuple[Plugin, Any]]:
        offers = []
        for plugin in self._providers[hook]:
            try:
                offers += [(plugin, value) for value in _call(plugin, hook, **arguments)]
            except Exception as error:
                self._warn(f"{hook} in the plugin {plugin.name} is broken: {describe(error)}")
        return offers


def _call(plugin: Plugin, hook: str, **arguments: object) -> list[Any]:
    """Return what one plugin yields, so that a fault or a duplicate is known to be its own."""
    results = plugin.callers[hook](**arguments) if hook in plugin.callers else []
    values = [value for result in reversed(results) for value in result]
    for value in values:
        if not isinstance(value, _HOOKS[hook]):
            raise TypeError(f"{hook} must yield {_HOOKS[hook].__name__} values, not {value!r}")
    return values


def _cases(plugin: Plugin, targets: Sequence[str]) -> list[Any] | None:
    """Return a plugin's cases, or None if it objects to a target."""
    try:
        return _call(plugin, "halo_cases", targets=tuple(targets))
    except UsageError:
        if not targets:
            raise
        _call(plugin, "halo_cases", targets=())  # Raises if it is broken anyway.
        return None


def _devices(offers: Sequence[tuple[Plugin, Device]]) -> list[tuple[Plugin, Device]]:
    """Leave out each built-in device that a plugin may have declared first, and does declare."""

    def keys(device: Device) -> set[object]:
        return {device.name, (device.driver, chip_of(device) or device.name)}

    own = {k for plugin, d in offers if plugin.distribution != "halo-core" for k in keys(d)}
    return [
        (plugin, device)
        for plugin, device in offers
        if plugin.distribution != "halo-core" or device.name in RESERVED or not keys(device) & own
    ]


def _by_name(kind: str, offers: Iterable[tuple[Plugin, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    providers: dict[str, str] = {}
    for plugin, value in offers:
        name = getattr(value, _NAMED_BY.get(type(value), "name"))
        if name in values:
            both = f"{providers[name]} and {plugin.name}"
            raise UsageError(f"the {kind} {name} is provided twice: by {both}.")
        values[name], providers[name] = value, plugin.name
    return values


def discover(files: Sequence[Path], warn: Warn) -> list[Plugin]:
    """Return the built-in plugins, the installed ones, and those in `files`."""
    plugins = [Plugin("halo-core", "halo-core", __version__, code) for code in _builtin.PLUGINS]

    def add(name: str, distribution: str, version: str | None, load: Callable[[], object]) -> None:
        try:
            plugins.append(Plugin(name, distribution, version, load()))
        except (Exception, SystemExit) as error:
            warn(f"the plugin {name} failed to import, and is left out: {describe(error)}")

    for point in entry_points.installed():
        load = functools.partial(pkgutil.resolve_name, point.target)
        add(point.name, point.distribution, point.version, load)
    for path in dict.fromkeys(file.resolve() for file in files):
        if not path.is_file():
            raise UsageError(f"the plugin file {path} does not exist.")
        loaded = (getattr(plugin.code, "__file__", None) for plugin in plugins)
        if not any(file and path.samefile(file) for file in loaded):
            add(str(path), path.name, None, lambda path=path: _load(path))  # type: ignore[misc]
    return plugins


def _load(path: Path) -> object:
    """Load a plugin file under its own name if that is free. It can import its neighbours."""
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    name = path.stem
    try:
        free = name.isidentifier() and sources.locate(name).resolve() == path
    except UsageError:
        free = name not in sys.modules
    return sources.load_file(name if free else f"plugin_{fingerprint(str(path))[:12]}", path)
