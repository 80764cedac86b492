"""The changes of all of a query's tables in one database. They come through one slot, so a batch
has whole transactions even across tables.

If the slot cannot supply all that follows the checkpoint, the tables are read afresh. That is
always right, since a snapshot starts by removing every row.
"""

import hashlib
import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg

from tailrace.checkpoint.log import require_owner
from tailrace.checkpoint.records import Slice
from tailrace.connectors.postgres.capture.messages import Incomplete, column_names
from tailrace.connectors.postgres.capture.slot import TEXT_FORMS, Slot, acknowledged
from tailrace.connectors.postgres.capture.table import CapturedTable
from tailrace.connectors.postgres.server import Connection, PostgresServer, quoted
from tailrace.errors import Refused

IDLE_S = 10
"""How often the slot moves on while the tables do not change, so that the log can be recycled."""
_PATIENCE_S = 0.5
_BEGIN, _COMMIT, _RELATION, _TRUNCATE = b"BCRT"
_MAY_CAPTURE = """SELECT current_setting('wal_level') = 'logical', rolsuper OR rolreplication
    OR EXISTS (SELECT FROM pg_catalog.pg_roles r
        WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'USAGE'))
FROM pg_catalog.pg_roles WHERE rolname = current_user"""


def require_capture(control: Connection) -> None:
    [(is_logged, may_read)] = control.execute(_MAY_CAPTURE)
    if not is_logged:
        raise Refused(
            "PostgreSQL does not log changes. Set its wal_level to logical, and restart it."
        )
    if not may_read:
        raise Refused("The PostgreSQL user may not read changes. Run: ALTER ROLE ... REPLICATION")


class Feed:
    """It logs in as its first table does. Each table is added before the first poll."""

    def __init__(self, first: CapturedTable, epoch: int) -> None:
        self.tables, self._epoch = [first], epoch
        self._context, options = first.context, first.options
        self._server = PostgresServer(first.context.spec.name, options, first.context.storage)
        owner = f"{self._context.checkpoint.url} {options.database} {options.publication}"
        title = re.sub("[^a-z0-9]", "_", self._context.query_name.lower())[:40]
        self._name = f"tailrace_{title}_{hashlib.sha256(owner.encode()).hexdigest()[:12]}"
        self._publication = options.publication or self._name
        self._idle_key = f"changes/{self._name}.json"
        self._open: Connection | None = None
        self._slot: Slot | None = None
        self._slices: dict[CapturedTable, Slice | None] = {}
        self._end = self._done = 0
        self._is_stale = self._is_closed = False
        self._idled_at = -float("inf")

    def reset(self) -> None:
        """The next poll goes on from the tables' positions."""
        for each in (self._slot, self._open):
            if each:
                each.close()
        self._open, self._slot, self._slices, self._is_stale = None, None, {}, False
        for table in self.tables:
            table.discard()

    def close(self) -> None:
        self._is_closed = True
        if self._open and self._context.is_temporary:
            with suppress(psycopg.Error):
                self._open.execute(f"DROP PUBLICATION IF EXISTS {self._name}")
        self.reset()

    def poll(self) -> None:
        if self._is_closed:
            return
        with self._errors():
            end = self._log_end()
            if not self._slot:
                self._resume()
            elif end > self._end:
                self._require_same_tables()
            self._end = end

    def lag_bytes(self) -> int:
        """The log after the last position, whichever tables it is about."""
        done = max(self._done, self._position or 0)
        with self._errors():
            return max(0, self._log_end() - done) if done and not self._is_closed else 0

    def backlog_bytes(self) -> int:
        return max(0, self._end - self._slot.sent) if self._slot else 0

    def slice_of(self, table: CapturedTable, budget: int) -> Slice | None:
        """The first table that asks for a batch decides it for all."""
        if self._is_closed:
            return None
        if table not in self._slices:
            with self._errors():
                self._slices = self._next_slices(budget * len(self.tables))
        return self._slices.pop(table)

    def committed(self) -> None:
        if self._slot and (position := self._position or 0) > self._done:
            self._acknowledge(position)

    @property
    def _position(self) -> int | None:
        positions = {table.position.get("lsn") for table in self.tables}
        return positions.pop() if len(positions) == 1 else None

    @property
    def _control(self) -> Connection:
        self._open = self._open or self._server.connect()
        return self._open

    @contextmanager
    def _errors(self) -> Iterator[None]:
        with self._server.errors("read changes", "Correct it, and run again."):
            yield

    def _log_end(self) -> int:
        [(end,)] = self._control.execute("SELECT pg_current_wal_flush_lsn() - '0/0'")
        return int(end)

    def _resume(self) -> None:
        require_owner(self._context.checkpoint, self._epoch)
        for table in self.tables:
            table.check(self._control)
        forgotten = acknowledged(self._control, self._name)
        if not (position := self._position):
            self._is_stale = True
            return
        with suppress(FileNotFoundError):
            idle = json.loads(self._context.checkpoint.get(self._idle_key))
            position = idle["to"] if idle["from"] == position else position
        if forgotten is None or not forgotten <= position <= self._log_end():
            self._start_over(f"The slot {self._name} no longer has the changes that come next")
        elif self._require_same_tables():
            self._slot = Slot(self._server.connect(replication="database"), self._name)
            self._slot.start(position, self._publication)
            self._acknowledge(position)

    def _require_same_tables(self) -> bool:
        for table in self.tables:
            if table.signature(self._control, self._publication) != table.position["table"]:
                self._start_over(f"{table.options.table} or its publication has been altered")
        return not self._is_stale

    def _start_over(self, reason: str) -> None:
        self._is_stale = True
        self._context.warn(f"{reason}. The tables are read again, and no change is lost.")

    def _next_slices(self, budget: int) -> dict[CapturedTable, Slice | None]:
        signatures = [table.position.get("table") for table in self.tables]
        if not self._is_stale:
            try:
                end = self._read_changes(budget)
            except Incomplete:
                self._start_over("A change lacks some of its row's values")
        if self._is_stale:
            end, signatures = self._take_snapshot()
        if not any(table.blocks for table in self.tables):
            self._idle_until(end)
            return dict.fromkeys(self.tables)
        slices: dict[CapturedTable, Slice | None] = {}
        for table, signature in zip(self.tables, signatures, strict=True):
            ranges = {
                "blocks": [blob._asdict() for blob in table.blocks],
                "records": table.records,
                "log_bytes": end - (self._done or end),
                "end": {"lsn": end, "table": signature},
            }
            unfinished = [""] if end < self._end else []
            slices[table] = Slice(ranges=ranges, size=table.size_bytes, unfinished=unfinished)
            table.discard()
        return slices

    def _take_snapshot(self) -> tuple[int, list[str | None]]:
        self.reset()
        control, name = self._control, self._name
        require_owner(self._context.checkpoint, self._epoch)
        for table in self.tables:
            table.check(control)
        acknowledged(control, name)
        slots = "pg_catalog.pg_replication_slots WHERE slot_name = %s"
        control.execute(f"SELECT pg_drop_replication_slot(slot_name) FROM {slots}", [name])
        if self._publication == name:
            self._publish()
        signatures = [table.signature(control, self._publication) for table in self.tables]
        self._slot = slot = Slot(self._server.connect(replication="database"), name)
        position, snapshot = slot.create(is_temporary=self._context.is_temporary)
        control.execute(
            f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT "
            f"'{snapshot}'; SET LOCAL row_security = off; {TEXT_FORMS}"
        )
        # A table that was rewritten after the snapshot would look empty.
        control.execute(f"LOCK {self._listed()} IN ACCESS SHARE MODE")
        for table in self.tables:
            table.copy_rows(control)
        control.commit()
        slot.start(position, self._publication)
        return position, [*signatures]

    def _publish(self) -> None:
        name = quoted(self._name)
        creation = f"FOR TABLE {self._listed()} WITH (publish_via_partition_root = true)"
        try:
            self._control.execute(
                f"DROP PUBLICATION IF EXISTS {name}; CREATE PUBLICATION {name} {creation}"
            )
        except psycopg.errors.InsufficientPrivilege:
            raise Refused(
                "The PostgreSQL user may not publish the tables. Set publication to tailrace, and "
                f"have their owner run: CREATE PUBLICATION tailrace {creation}"
            ) from None

    def _listed(self) -> str:
        return ", ".join(dict.fromkeys(table.own_rows for table in self.tables))

    def _read_changes(self, budget: int) -> int:
        """Reads whole transactions, up to the log's end at the poll. Returns where they end."""
        assert self._slot
        slot, by_oid = self._slot, dict[int, list[CapturedTable]]()
        for table in self.tables:
            by_oid.setdefault(table.oid, []).append(table)
        size, is_inside, deadline = 0, False, time.monotonic() + _PATIENCE_S
        while is_inside or (slot.sent < self._end and size < budget):
            if (message := slot.message()) is None:
                is_late = time.monotonic() > deadline and not self._context.bounded
                if not is_inside and (is_late or slot.sent >= self._end):
                    break
                slot.wait()
            elif (kind := message[0]) in b"IUD":
                for table in by_oid.get(int.from_bytes(message[1:5]), ()):
                    table.add(message)
                    size += len(message)
            elif kind == _BEGIN:
                is_inside = True
            elif kind == _COMMIT:
                is_inside, slot.sent = False, int.from_bytes(message[10:18])
            elif kind == _RELATION:
                for table in by_oid.get(int.from_bytes(message[1:5]), ()):
                    table.change_columns(column_names(message))
            elif kind == _TRUNCATE:
                for at in range(6, len(message), 4):
                    for table in by_oid.get(int.from_bytes(message[at : at + 4]), ()):
                        table.truncate()
        for table in self.tables:
            table.flush()
        return slot.sent

    def _idle_until(self, end: int) -> None:
        """The checkpoint notes first that nothing was passed over, or a restart would doubt it."""
        self._done, now = end, self._context.clock()
        if self._slot and end > self._slot.flushed and now - self._idled_at >= IDLE_S:
            note = json.dumps({"from": self._position, "to": end})
            self._context.checkpoint.put(self._idle_key, note.encode())
            self._idled_at = now
            self._acknowledge(end)

    def _acknowledge(self, position: int) -> None:
        assert self._slot
        self._done = position
        with suppress(psycopg.OperationalError):  # The next read finds that out too.
            self._slot.acknowledge(position)
