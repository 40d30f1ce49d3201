"""Loading plugins, and gathering what they yield. There is no global state."""

import functools
import importlib.metadata
import inspect
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import attrs
import pluggy

from halo_core import _builtin, _expectations, _sources
from halo_core._errors import UsageError, nearest
from halo_core._results import Check, Fetcher, Metric, Result
from halo_core._store import fingerprint
from halo_core._toolchain import Toolchain
from halo_core._values import Case, Device, Variant
from halo_core._version import __version__

T = TypeVar("T")
Warn = Callable[[str], None]

_GROUP = "halo"
_STATIC = {"halo_devices": Device, "halo_checks": Check, "halo_fetchers": Fetcher}


@attrs.frozen(eq=False)
class Plugin:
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
        path = file and Path(file).with_name(_expectations.FILE_NAME)
        return path if path and path.is_file() else None


class _Refusal(Exception):
    """A plugin's objection to a target, as opposed to a fault in the plugin."""


class Registry:
    def __init__(
        self,
        plugins: Iterable[Plugin],
        specs: object,
        targets: Sequence[str],
        warn: Warn,
        *,
        has_cases: Callable[[Plugin], bool] = lambda plugin: True,
    ) -> None:
        """Only plugins that pass `has_cases` are asked for theirs."""
        self._warn = warn
        self._manager = pluggy.PluginManager(_GROUP)
        self._manager.add_hookspecs(specs)  # type: ignore[arg-type]
        self._hooks = [name for name in dir(specs) if name.startswith("halo_")]
        self.plugins: list[Plugin] = []
        offers: dict[str, list[tuple[Plugin, Any]]] = {hook: [] for hook in self._hooks}
        for plugin in plugins:
            self._register(plugin)
            try:
                found: dict[str, list[Any]] = {}
                if has_cases(plugin):
                    found["halo_cases"] = self._cases(plugin, targets)
                found |= {hook: self._call(plugin, hook, kind) for hook, kind in _STATIC.items()}
            except _Refusal as refusal:
                raise UsageError(str(refusal)) from None
            except (Exception, SystemExit) as error:
                warn(f"the plugin {plugin.name} is broken, and left out: {describe(error)}")
                continue
            self.plugins.append(plugin)
            for hook, values in found.items():
                offers[hook] += [(plugin, value) for value in values]
        self.cases: Mapping[str, Case] = _by_name("case", offers["halo_cases"])
        self.devices: Mapping[str, Device] = _by_name("device", offers["halo_devices"])
        self.checks: Mapping[str, Check] = _by_name("check", offers["halo_checks"])
        self.fetchers: Mapping[str, Fetcher] = _by_name("URL scheme", offers["halo_fetchers"])
        self._providers = {
            hook: [plugin for plugin in self.plugins if self._implementations(plugin, hook)]
            for hook in self._hooks
        }
        self.owners = {case.name: plugin for plugin, case in offers["halo_cases"]}

    def variants(self, case: Case, device: Device, toolchain: Toolchain) -> Mapping[str, Variant]:
        arguments = {"case": case, "device": device, "toolchain": toolchain}
        return _by_name("variant", self._gather("halo_variants", Variant, arguments))

    def metrics(self, result: Result) -> Mapping[str, Metric]:
        return _by_name("metric", self._gather("halo_metrics", Metric, {"result": result}))

    @property
    def versions(self) -> dict[str, str | None]:
        return {plugin.distribution: plugin.version for plugin in self.plugins}

    def _register(self, plugin: Plugin) -> None:
        for name, member in inspect.getmembers(plugin.code, inspect.isroutine):
            options = self._manager.parse_hookimpl_opts(plugin.code, name)
            hook = (options and options.get("specname")) or name
            if options is not None and hook not in self._hooks:
                hint = nearest(hook, self._hooks)
                raise UsageError(f"the plugin {plugin.name} has an unknown hook {hook}.{hint}")
            if options is None and member.__name__ in self._hooks:
                raise UsageError(f"{name} in the plugin {plugin.name} lacks @hookimpl.")
        try:
            self._manager.register(plugin.code, str(id(plugin)))
        except (pluggy.PluginValidationError, ValueError) as error:
            raise UsageError(f"the plugin {plugin.name} cannot be registered: {error}") from None

    def _implementations(self, plugin: Plugin, hook: str) -> list[pluggy.HookImpl]:
        every = getattr(self._manager.hook, hook).get_hookimpls()
        return [implementation for implementation in every if implementation.plugin is plugin.code]

    def _call(self, plugin: Plugin, hook: str, kind: type[T], **arguments: object) -> list[T]:
        """One plugin at a time, so that a fault and a duplicate can be laid at the right door."""
        values = []
        for implementation in self._implementations(plugin, hook):
            given: Any = implementation.function(*(arguments[n] for n in implementation.argnames))
            for value in given or ():
                if not isinstance(value, kind):
                    raise TypeError(f"{hook} must yield {kind.__name__} values, not {value!r}")
                values.append(value)
        return values

    def _cases(self, plugin: Plugin, targets: Sequence[str]) -> list[Case]:
        try:
            return self._call(plugin, "halo_cases", Case, targets=tuple(targets))
        except UsageError as error:
            if not targets:
                raise
            self._call(plugin, "halo_cases", Case, targets=())  # Raises if it is broken anyway.
            raise _Refusal(error) from None

    def _gather(
        self, hook: str, kind: type[T], arguments: Mapping[str, object]
    ) -> list[tuple[Plugin, T]]:
        offers = []
        for plugin in self._providers[hook]:
            try:
                offers += [(plugin, v) for v in self._call(plugin, hook, kind, **arguments)]
            except Exception as error:
                self._warn(f"{hook} in the plugin {plugin.name} is broken: {describe(error)}")
        return offers


def _by_name(kind: str, offers: Iterable[tuple[Plugin, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    providers: dict[str, str] = {}
    for plugin, value in offers:
        name = value.scheme if isinstance(value, Fetcher) else value.name
        if name in values:
            both = f"{providers[name]} and {plugin.name}"
            raise UsageError(f"the {kind} {name} is provided twice: by {both}.")
        values[name], providers[name] = value, plugin.name
    return values


def describe(error: BaseException) -> str:
    """An exception from a plugin's code, in one line, with its place in that code."""
    home = str(Path(__file__).parent)
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith((home, "<"))]
    place = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{place}"


def discover(files: Sequence[Path], warn: Warn) -> list[Plugin]:
    """The built-in plugins, the installed ones, and those in `files`."""
    plugins = [Plugin("halo-core", "halo-core", __version__, code) for code in _builtin.PLUGINS]

    def add(name: str, distribution: str, version: str | None, load: Callable[[], object]) -> None:
        try:
            plugins.append(Plugin(name, distribution, version, load()))
        except (Exception, SystemExit) as error:
            warn(f"the plugin {name} failed to import, and is left out: {describe(error)}")

    for point in sorted(importlib.metadata.entry_points(group=_GROUP), key=lambda p: p.name):
        about = point.dist.metadata if point.dist else None
        name, version = (about["Name"], about["Version"]) if about else (point.name, None)
        add(point.name, name, version, point.load)
    for path in dict.fromkeys(file.resolve() for file in files):
        if not path.is_file():
            raise UsageError(f"the plugin file {path} does not exist.")
        loaded = (getattr(plugin.code, "__file__", None) for plugin in plugins)
        if not any(file and path.samefile(file) for file in loaded):
            add(str(path), path.name, None, lambda path=path: _load(path))  # type: ignore[misc]
    return plugins


def _load(path: Path) -> object:
    """A plugin file goes by its own name if that is free, and can import its neighbours."""
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    name = path.stem
    try:
        free = name.isidentifier() and _sources.locate(name).resolve() == path
    except UsageError:
        free = name not in sys.modules
    return _sources.load_file(name if free else f"plugin_{fingerprint(str(path))[:12]}", path)
