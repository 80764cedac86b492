"""`DataFrame.write` to a table, in one transaction.

Nothing is sent twice that may have been committed, so it keeps no markers, and
needs no more rights than Spark does.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tailrace.checkpoint.records import Part
from tailrace.connectors.protocols.sinks import Destination, Sink, SinkConnector, SinkContext
from tailrace.connectors.relational.catalog import Table
from tailrace.connectors.relational.target import Target
from tailrace.connectors.relational.writer import TableWriter
from tailrace.errors import QueryError, Refused, Unavailable

PATIENCE_S = 120
_PAUSE_S = 0.5
_reached: set[tuple[str, int]] = set()
"""The servers that have answered this process. Any other is more likely misnamed than down."""


@dataclass(frozen=True)
class Save:
    kind: type[Target[Any]]
    if_exists: str
    """`error`, `ignore`, `append`, `overwrite`, `truncate` or `cascade`."""

    @property
    def connector(self) -> SinkConnector:
        return SinkConnector(sink=partial(_Saver, self), check=self._check, writes_tables=True)

    def _check(self, destination: Destination) -> None:
        target = self.kind(destination, is_stream=False)
        target.require_storable()
        target.new_columns()


class _Saver(Sink):
    def __init__(self, save: Save, context: SinkContext) -> None:
        self._context, self._target = context, save.kind(context, is_stream=False)
        self._if_exists, self._may_have_rows = save.if_exists, False

    def recover(self) -> None:
        self._patiently(self._find)

    def writer(self, batch: int, task: int) -> TableWriter:
        return TableWriter(self._target, self._context, batch)

    def publish(self, batch: int, parts: Sequence[Part]) -> None:
        self._patiently(partial(self._save, parts))

    def _find(self) -> Table[Any] | None:
        """Raises if the frame cannot be saved to the table."""
        table: Table[Any] | None = self._target.find()
        if table and self._if_exists == "error":
            raise Refused(
                f"[TABLE_OR_VIEW_ALREADY_EXISTS] {self._target.place} exists. Set mode to append "
                "or overwrite."
            )
        if table and self._if_exists not in ("ignore", "overwrite"):
            self._target.require_compatible(table)
        return table

    def _save(self, parts: Sequence[Part]) -> None:
        target, table = self._target, self._find()
        load = partial(target.load, checkpoint=self._context.checkpoint, parts=parts)
        if not table:
            self._if_exists = "append"  # Another try must not take the new table for an old one.
            table = target.created()
        if self._if_exists == "overwrite":
            target.replace(table, load)
        elif self._if_exists != "ignore":
            target.begin()
            if self._if_exists != "append":
                target.truncate(table, cascade=self._if_exists == "cascade")
            adds = self._if_exists == "append" and not target.key
            self._may_have_rows = adds and not table.is_durable
            load(table)
            self._may_have_rows = adds
            target.commit()

    def _patiently(self, action: Callable[[], object]) -> None:
        """Waits out an outage, unless another try could repeat rows."""
        target, deadline = self._target, time.monotonic() + PATIENCE_S
        address = target.options.host, target.options.port
        while True:
            try:
                with target.opened():
                    _reached.add(address)
                    action()
                    return
            except Unavailable as error:
                if self._may_have_rows:
                    doubt = f" The rows may or may not be in {target.place}."
                    raise QueryError(error.message.between(after=doubt)) from None
                if address not in _reached or time.monotonic() > deadline:
                    raise
            time.sleep(_PAUSE_S)
