"""Spark's formats and their options, as the manifest's sources, tables and sinks."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from tailrace.connectors.mutable.protocol import OpenTable
from tailrace.connectors.protocols.sinks import SinkConnector
from tailrace.connectors.protocols.sources import SourceConnector
from tailrace.connectors.protocols.tables import TableConnector
from tailrace.datatypes import Field
from tailrace.errors import QueryError, suggest
from tailrace.expressions.tree import Column, Expr
from tailrace.spark.connect.options import Options, short_name
from tailrace.spark.connect.protocol import Message
from tailrace.spark.connect.session import ClientSession
from tailrace.sql.scope import Relation

Fields = dict[str, Any]


@dataclass(kw_only=True)
class FormatContext:
    session: ClientSession
    options: Options
    is_stream: bool
    secrets: dict[str, str] = field(default_factory=dict)
    """A format adds the values that options gave for the connector's `secrets`."""


@dataclass(kw_only=True)
class Read(FormatContext):
    schema: tuple[Field, ...] | None
    columns: list[str] = field(default_factory=list)
    """A format may set the frame's columns here, as SQL over the source's columns."""
    renamed: dict[str, str] = field(default_factory=dict)
    """A format may map a column of the schema to the source's own name for it."""
    supplied: SourceConnector | TableConnector | None = field(default=None, repr=False)

    def supply(self, connector: SourceConnector | TableConnector) -> Fields:
        """Reads with a connector that holds the user's objects. The spec gets only a label."""
        self.supplied = connector
        return {"custom": {"type": "pyspark", "options": {"name": self.options.format_name}}}

    def require_plain_stream(self) -> None:
        if self.schema or not self.is_stream:
            raise QueryError(f"{self.options.format_name} is for readStream, and takes no schema.")


@dataclass(kw_only=True)
class Write(FormatContext):
    frame: Relation
    mode: str
    """A stream's output mode, or `append`, `overwrite`, `ignore` or `error`."""
    partition_by: list[str]
    command: Message
    values: dict[Column, Expr] = field(default_factory=dict)
    """A format may set expressions here, to write in place of some of the frame's columns."""
    supplied: SinkConnector | None = field(default=None, repr=False)

    def supply(self, connector: SinkConnector, kind: str, **labels: str) -> Fields:
        """Writes with a connector that holds the user's objects. The spec gets only labels."""
        self.supplied = connector
        return {"custom": {"type": kind, "options": labels}}


@dataclass(frozen=True, kw_only=True)
class Format:
    read: Callable[[Read], Fields] | None = None
    """The fields of a manifest's source or table, without its name."""
    write: Callable[[Write], Fields] | None = None
    """The fields of a manifest's sink."""
    needs_checkpoint: bool = True
    open_rows: Callable[[ClientSession, Options], OpenTable] | None = None
    """For MERGE, UPDATE and DELETE, if it is a table format."""


FORMATS: dict[str, Format] = {}
SESSION_FORMATS: WeakKeyDictionary[ClientSession, dict[str, Format]] = WeakKeyDictionary()
"""Python data sources. They take precedence over built-in formats of the same name."""


def format_named(session: ClientSession, name: str) -> Format:
    _register_all()
    known = FORMATS | SESSION_FORMATS.get(session, {})
    if (own := short_name(name.lower())) not in known:
        raise QueryError(
            f"[DATA_SOURCE_NOT_FOUND] the format {name} is not supported.{suggest(name, known)}"
        )
    return known[own]


@cache
def _register_all() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
