"""The static side of a query. The driver computes it, so every executor sees the same."""

from collections.abc import Callable
from contextlib import closing

import pyarrow as pa

from tailrace.connectors.protocols.tables import TableVersion
from tailrace.dataflow.graph import CompiledQuery, TableInput
from tailrace.dataflow.steps import PythonStep, SharedStep
from tailrace.duckdb_io.database import Database
from tailrace.errors import QueryError
from tailrace.executor.python import run_at_once
from tailrace.operators.python.base import CallContext
from tailrace.operators.python.declared import check_functions
from tailrace.spec.durations import duration_s
from tailrace.state.budget import Budget
from tailrace.storage import Storage


class StaticTables:
    def __init__(
        self, query: CompiledQuery, storage: Storage, now_s: float, warn: Callable[[str], None]
    ) -> None:
        self._query, self._storage, self._warn = query, storage, warn
        check_functions(query.spec.functions, storage.folder)
        self._looked_at = {table.table: now_s for table in query.tables}
        self._renewals = {name: each for name, each in query.renewals.items() if each}
        versions = {table.table: self._read(table, None) for table in query.tables}
        self._versions: dict[str, TableVersion] = {}
        self._given = query.given
        self._adopt(versions, query.given, now_s)
        for table in query.tables:
            if not versions[table.table].rows.num_rows:
                once = "" if table.spec.refresh_interval else " It is read only at the start."
                warn(f"Table {table.spec.name} has no rows.{once}")

    @property
    def follows_batches(self) -> bool:
        """Whether each batch must see some table as it is then."""
        return bool(self._renewals) or any(_interval_s(each) == 0 for each in self._query.tables)

    def refresh(self, now_s: float) -> bool:
        """Says whether any rows changed."""
        versions = dict(self._versions)
        for table in self._query.tables:
            if abs(now_s - self._looked_at[table.table]) >= _interval_s(table):
                self._looked_at[table.table] = now_s
                versions[table.table] = self._refreshed(table)
        given = self._given | {name: self._renewed(name) for name in self._renewals}
        is_same = all(versions[name].rows is each.rows for name, each in self._versions.items())
        if is_same and all(given[name].equals(self._given[name]) for name in self._renewals):
            self._versions = versions
            return False
        try:
            self._adopt(versions, given, now_s)
        except QueryError as error:
            self._carry_on(error, may_be_stale=not self.follows_batches)
            return False
        return True

    def _refreshed(self, table: TableInput) -> TableVersion:
        try:
            return self._read(table, self._versions[table.table])
        except QueryError as error:
            # Files cannot be read in the middle of an overwrite, which may be the query's own.
            self._carry_on(error, may_be_stale=bool(_interval_s(table) or table.spec.files))
            return self._versions[table.table]

    def _renewed(self, name: str) -> pa.Table:
        return self._renewals[name].rows().select(sorted(self._query.layouts[name]) or [0])

    def _carry_on(self, error: QueryError, *, may_be_stale: bool) -> None:
        if not may_be_stale:
            raise error
        self._warn(f"{error} The rows that were last read stay in use.")

    def _read(self, table: TableInput, known: TableVersion | None) -> TableVersion:
        try:
            read = table.connector.read
            return read(table.spec, self._storage, table.request, known)
        except QueryError as error:
            raise type(error)(f"Table {table.spec.name}: {error}") from None

    def _adopt(
        self, versions: dict[str, TableVersion], given: dict[str, pa.Table], now_s: float
    ) -> None:
        query = self._query
        tables = given | {name: each.rows for name, each in versions.items()}
        budget = Budget.of(query.spec.state)
        with closing(Database(query.layouts, query.kernels, budget)) as database:
            for name, rows in tables.items():
                database.hold(name, rows)
            for static in query.statics:
                rows = database.run(static.feed, int(now_s * 1000))
                if isinstance(static, PythonStep):
                    layout = query.layouts[static.name]
                    rows = run_at_once(static, rows, layout, CallContext(self._storage.folder))
                if isinstance(static, PythonStep | SharedStep):  # Later ones read these.
                    database.hold(static.name, rows)
                tables[static.name] = rows
            self.key_encoding = database.key_encoding()
        used = {name for statement in query.statements for name in statement.reads}
        self.tables = {name: rows for name, rows in tables.items() if name in used}
        self.fingerprints = {t.spec.name: versions[t.table].fingerprint for t in query.tables}
        may_change = self._renewals or any(t.spec.refresh_interval for t in query.tables)
        self._versions, self._given = versions if may_change else {}, given


def _interval_s(table: TableInput) -> float:
    interval = table.spec.refresh_interval
    return duration_s(interval) if interval else float("inf")
