"""The static side of a stream's joins.

The driver computes it, so that every executor sees the same rows, a replacement too. A large table
streams through to a file on the driver's disk, from which the executors fetch it.
"""

from collections.abc import Callable, Iterator
from contextlib import closing

import pyarrow as pa

from tailrace.connectors.protocols.tables import TableVersion
from tailrace.dataflow.blocks import store
from tailrace.dataflow.bounded import BoundedTask, RunContext, Sizes, StepRunner
from tailrace.dataflow.graph import CompiledQuery, TableInput
from tailrace.dataflow.splits import SplitTable, StaticRows
from tailrace.errors import QueryError
from tailrace.operators.python.declared import check_functions
from tailrace.spec.durations import duration_s
from tailrace.storage import Storage


class StaticTables:
    _sizes = Sizes()

    def __init__(
        self, query: CompiledQuery, storage: Storage, now_s: float, warn: Callable[[str], None]
    ) -> None:
        self._query, self._storage, self._warn = query, storage, warn
        check_functions(query.spec.functions, storage.folder)
        self._looked_at = {table.table: now_s for table in query.tables}
        self._refreshers = {name: each for name, each in query.refreshers.items() if each}
        versions = {table.table: self._read(table, None) for table in query.tables}
        self._versions: dict[str, TableVersion] = {}
        self._given = query.given
        self._compute(versions, query.given, now_s)
        for table in query.tables:
            if not len(versions[table.table].rows):
                once = "" if table.spec.refresh_interval else " It is read only at the start."
                warn(f"Table {table.spec.name} has no rows.{once}")

    @property
    def follows_batches(self) -> bool:
        """Whether each batch must see some table as it is then."""
        return bool(self._refreshers) or any(_interval_s(each) == 0 for each in self._query.tables)

    def refresh(self, now_s: float) -> bool:
        """Says whether any rows changed."""
        versions = dict(self._versions)
        for table in self._query.tables:
            if abs(now_s - self._looked_at[table.table]) >= _interval_s(table):
                self._looked_at[table.table] = now_s
                versions[table.table] = self._refreshed(table)
        given = self._given | {name: self._renewed(name) for name in self._refreshers}
        is_same = all(versions[name].rows is each.rows for name, each in self._versions.items())
        if is_same and all(_is_same(given[name], self._given[name]) for name in self._refreshers):
            self._versions = versions
            return False
        try:
            self._compute(versions, given, now_s)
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

    def _renewed(self, name: str) -> StaticRows:
        return self._refreshers[name].rows().select(sorted(self._query.layouts[name]) or [0])

    def _carry_on(self, error: QueryError, *, may_be_stale: bool) -> None:
        if not may_be_stale:
            raise error
        self._warn(f"{error} The rows that were last read stay in use.")

    def _read(self, table: TableInput, known: TableVersion | None) -> TableVersion:
        connector, arguments = table.connector, (table.spec, self._storage, table.request)
        try:
            if connector.split and (not known or known.rows.nbytes > self._sizes.local):
                splits = SplitTable(connector.split(*arguments, self._sizes.partition))
                if splits.nbytes > self._sizes.local:
                    return _large_version(table, splits, known)
            return connector.read(*arguments, known)
        except QueryError as error:
            raise type(error)(f"Table {table.spec.name}: {error}") from None

    def _compute(
        self, versions: dict[str, TableVersion], given: dict[str, StaticRows], now_s: float
    ) -> None:
        query = self._query
        tables = given | {name: each.rows for name, each in versions.items()}
        task = BoundedTask(
            steps=query.statics, layouts=query.layouts, kernels=query.kernels, inputs=tables
        )
        context = RunContext(
            now_ms=int(now_s * 1000),
            folder=self._storage.folder,
            state=query.spec.state,
            sizes=self._sizes,
        )
        with closing(StepRunner(task, context)) as runner:
            runner.hold_inputs()
            made = {static.name: runner.hold(static) for static in query.statics}
            self.key_encoding = runner.database.key_encoding()
        used = {name for statement in query.statements for name in statement.reads}
        self.tables = {name: rows for name, rows in made.items() if name in used}
        self.tables |= {name: _own_copy(rows) for name, rows in tables.items() if name in used}
        self.fingerprints = {t.spec.name: versions[t.table].fingerprint for t in query.tables}
        may_change = self._refreshers or any(t.spec.refresh_interval for t in query.tables)
        self._versions, self._given = versions if may_change else {}, given


def _large_version(
    table: TableInput, splits: SplitTable, known: TableVersion | None
) -> TableVersion:
    """A version whose rows are read only when they are scanned."""
    if known and isinstance(known.rows, SplitTable):
        before, now = known.rows.splits, splits.splits
        ignores_new = table.spec.files and not table.spec.finds_new_files
        if before == now or (ignores_new and all(split in now for split in before)):
            return known
    return TableVersion(splits, f"{len(splits.splits)} splits of {splits.nbytes} bytes")


def _own_copy(table: StaticRows) -> StaticRows:
    """Copies the rows to the driver's disk, since files may change and a cache may be lost."""
    if not isinstance(table, SplitTable):
        return table
    return SplitTable([store(_releasing_memory(table), 0).own()])


def _releasing_memory(table: SplitTable) -> Iterator[pa.Table]:
    """Arrow's allocator would keep a second's worth of freed rows, which is hundreds of MB."""
    for rows in table:
        yield rows
        pa.default_memory_pool().release_unused()


def _is_same(new: StaticRows, old: StaticRows) -> bool:
    return type(new) is type(old) and bool(new == old)


def _interval_s(table: TableInput) -> float:
    interval = table.spec.refresh_interval
    return duration_s(interval) if interval else float("inf")
