"""Finding a connector by its name: a built-in one in this package, any other by its entry point."""

from dataclasses import replace
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from typing import TypeVar

from tailrace.connectors.protocols.sinks import Destination, SinkConnector
from tailrace.connectors.protocols.sources import SourceConnector
from tailrace.connectors.protocols.tables import TableConnector
from tailrace.errors import Refused, requires_extra, suggest
from tailrace.spec.connectors import declared

C = TypeVar("C", SourceConnector, TableConnector, SinkConnector)


@cache
def source_connector(name: str) -> SourceConnector:
    return _load("source", name, SourceConnector)


@cache
def table_connector(name: str) -> TableConnector:
    return _load("table", name, TableConnector)


@cache
def sink_connector(name: str) -> SinkConnector:
    return _load("sink", name, SinkConnector)


def connector_of(destination: Destination) -> SinkConnector:
    return destination.supplied or sink_connector(destination.spec.kind)


def _load(role: str, name: str, kind: type[C]) -> C:
    if all(each.name != name for each in declared()):
        return replace(_installed(role, name, kind), user_code="executors")
    with requires_extra(name):
        module = import_module(f"{__package__}.{name}")
        if hasattr(module, "__path__"):  # It is a package.
            module = import_module(f"{module.__name__}.connector")
    connector: C = getattr(module, role.upper())
    return connector


def _installed(role: str, name: str, kind: type[C]) -> C:
    installed = entry_points(group=f"tailrace.{role}s")
    if name not in installed.names:
        raise Refused(
            f"No installed package has a {role} named {name}.{suggest(name, installed.names)} On "
            "Kubernetes, the package must be in the image."
        )
    entry = installed[name]
    try:
        connector = entry.load()
    except (ImportError, AttributeError) as error:
        raise Refused(f"The {role} {name} cannot be loaded from {entry.value}: {error}.") from None
    if not isinstance(connector, kind):
        raise Refused(f"The {role} {name} names {entry.value}, which is no {kind.__name__}.")
    return connector
