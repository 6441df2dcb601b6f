"""Finds plugins, and keeps one that is broken from stopping the others."""

from __future__ import annotations

import functools
import logging
from importlib.metadata import entry_points
from typing import Any, TypeVar

import pluggy

from owca_plugin.errors import UsageError
from owca_plugin.plugins import hooks
from owca_plugin.plugins.contracts import Component, Provider
from owca_plugin.plugins.detection import Detector
from owca_plugin.plugins.functions import provider_class

logger = logging.getLogger(__name__)
C = TypeVar("C", bound=Component)


class Registry:
    """The providers and detectors of all installed plugins, and the plugins' faults."""

    def __init__(self) -> None:
        self.providers: dict[str, type[Provider]] = {}
        self.detectors: dict[str, type[Detector]] = {}
        self.problems: list[str] = []
        self.manager = pluggy.PluginManager("owca")
        self.manager.add_hookspecs(hooks)
        # The first to claim a name keeps it, so that no plugin can stand in for a built-in.
        for entry in sorted(
            entry_points(group="owca"), key=lambda e: (e.name != "builtin", e.name)
        ):
            try:
                self._add(entry.load(), entry.name)
            except (Exception, SystemExit) as error:
                self._report(entry.name, error)

    def provider(self, name: str) -> type[Provider]:
        return _named(self.providers, name, "provider")

    def detector(self, name: str) -> type[Detector]:
        return _named(self.detectors, name, "detector")

    def notify(self, hook: str, **arguments: Any) -> None:
        """Call each listener. A listener's fault must not end a paid run."""
        for listener in getattr(self.manager.hook, hook).get_hookimpls():
            try:
                listener.function(*(arguments[name] for name in listener.argnames))
            except Exception as error:
                self._report(listener.plugin_name, error)

    def _add(self, plugin: object, name: str) -> None:
        try:
            self.manager.register(plugin, name)
            self.manager.check_pending()
        except pluggy.PluginValidationError:
            self.manager.unregister(plugin)
            raise
        for hook, register in [
            (self.manager.hook.owca_register_providers, self._register_provider),
            (self.manager.hook.owca_register_detectors, self._register_detector),
        ]:
            for implementation in hook.get_hookimpls():
                if implementation.plugin is plugin:
                    implementation.function(register)

    def _register_provider(self, provider: Any, **function_settings: Any) -> None:
        if not isinstance(provider, type):
            provider = provider_class(provider, **function_settings)
        _claim(self.providers, provider, Provider)

    def _register_detector(self, detector: type[Detector]) -> None:
        _claim(self.detectors, detector, Detector)

    def _report(self, plugin: str, error: BaseException) -> None:
        problem = f"the plugin {plugin} failed: {type(error).__name__}: {error}"
        if problem not in self.problems:
            self.problems.append(problem)
            logger.warning("%s", problem)


@functools.cache
def registry() -> Registry:
    return Registry()


def _claim(table: dict[str, Any], component: Any, base: type) -> None:
    if not issubclass(component, base):
        raise TypeError(f"{component.__name__} is not a {base.__name__}")
    if table.setdefault(component.name, component) is not component:
        raise ValueError(f"the name {component.name!r} is taken")


def _named(table: dict[str, type[C]], name: str, kind: str) -> type[C]:
    if name not in table:
        raise UsageError(f"there is no {kind} {name!r}; choose from {', '.join(sorted(table))}")
    return table[name]
