"""The real batch loop on one executor in this process, with nothing outside a scratch folder."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa

from tailrace.authoring.testing.inputs import InputStub
from tailrace.authoring.testing.values import at, name_among
from tailrace.catalog.manifests import without_lookups
from tailrace.connectors.protocols.sources import Receiver, ReceiverContext
from tailrace.dataflow.graph import CompiledQuery, StreamInput, TableInput
from tailrace.driver.loop import BatchLoop
from tailrace.driver.protocol import DriverContext
from tailrace.driver.startup.launch import Launch, checked_query
from tailrace.driver.startup.user_code import require_installed
from tailrace.errors import QueryError
from tailrace.executor.local_pool import LocalPool
from tailrace.formats.decoding import BadRecord
from tailrace.monitor.events import Committed, Event
from tailrace.spec.connectors.files import Folder
from tailrace.spec.connectors.trial import MemorySink
from tailrace.spec.inputs import Source, Table
from tailrace.spec.loader import Manifest
from tailrace.spec.manifest import Checkpoint, Spec
from tailrace.spec.sinks import Sink
from tailrace.spec.suites import Records


@dataclass
class Outcome:
    tables: list[pa.Table] = field(default_factory=list)
    late: int = 0
    bad: list[BadRecord] = field(default_factory=list)


def compiled_for_tests(manifest: Manifest, schemas: Mapping[str, str]) -> CompiledQuery:
    """Compiles the manifest with its real input columns, a memory sink and the default trigger."""
    require_installed(spec := without_lookups(manifest.spec))
    lacking = [entry.name for _, entry in spec.inputs() if entry.finds_schema]
    with at("schemas"):
        given = {name_among(n, lacking, "input without a schema"): s for n, s in schemas.items()}

    def declared(entry: Source | Table) -> Source | Table:
        if entry.finds_schema and not given.get(entry.name):
            raise QueryError(
                f"{entry.name} has no schema, and a test does not look at the real data. Give it "
                f"one in the manifest, or in the test file as schemas: {{{entry.name}: 'id INT'}}."
            )
        return entry.model_copy(update={"columns": given.get(entry.name, entry.columns)})

    changes = {
        "sources": list(map(declared, spec.sources)),
        "tables": list(map(declared, spec.tables)),
        "sink": Sink(memory=MemorySink()),
        "sinks": [],
        "dead_letters": None,
        "trigger": Spec.model_fields["trigger"].default,
    }
    return checked_query(replace(manifest, spec=spec.model_copy(update=changes)))


class QueryHarness:
    def __init__(self, launch: Launch, scratch: Path, test_folder: Path, now_s: float) -> None:
        query = launch.query
        self.now_s, self.so_far = now_s, Outcome()
        real: list[StreamInput | TableInput] = [*query.sources.values(), *query.tables]
        self._stubs = {e.spec.name: InputStub(e, scratch / e.table, test_folder) for e in real}
        stand_ins = [stub.stand_in for stub in self._stubs.values()]
        sources = {each.spec.name: each for each in stand_ins if isinstance(each, StreamInput)}
        tables = [each for each in stand_ins if isinstance(each, TableInput)]
        checkpoint = str(scratch / "checkpoint")
        changes = {
            "sources": [each.spec for each in sources.values()],
            "tables": [each.spec for each in tables],
            "checkpoint": Checkpoint(location=checkpoint),
            "late_rows": query.spec.late_rows and Folder(path=str(scratch / "late")),
        }
        spec = query.spec.model_copy(update=changes)
        self._query = replace(query, spec=spec, sources=sources, tables=tables)
        self._launch = replace(
            launch, query=self._query, checkpoint=checkpoint, starts_afresh=False
        )
        self._pool, self._events = LocalPool(1), list[Event]()
        self._loop: BatchLoop | None = None
        self._tables_to_come = {each.spec.name for each in tables}

    def step(self, inputs: Mapping[str, Records]) -> Outcome:
        """Runs the input as one batch, and then any batch that the new watermark triggers."""
        outcome = Outcome()
        for name, records in inputs.items():
            outcome.bad += self._give(name, records)
        self._loop = self._loop or self._started()
        while self._loop.step():
            pass
        batches = [event for event in self._events if isinstance(event, Committed)]
        self._events.clear()
        is_whole = self._query.spec.shows_whole_result
        for batch in batches:
            if is_whole:
                self.so_far.tables = []
            outcome.tables += (rows := [] if batch.rows is None else [batch.rows])
            outcome.late += batch.progress.counts.late_rows
            self.so_far.tables += rows
        self.so_far.late += outcome.late
        self.so_far.bad += outcome.bad
        return replace(outcome, tables=self.so_far.tables) if is_whole else outcome

    def close(self) -> None:
        if self._loop:
            self._loop.release()
        self._pool.close()

    def _give(self, name: str, records: Records) -> list[BadRecord]:
        name = name_among(name, list(self._stubs), "source or table that the SQL reads named")
        spec = self._stubs[name].stand_in.spec
        self._tables_to_come.discard(name)
        with at(name):
            if isinstance(spec, Table) and self._loop and not spec.refresh_interval:
                raise QueryError("it has no refreshInterval, so it is read only at the start.")
            bad = self._stubs[name].give(records, self.now_s)
        return bad if isinstance(spec, Source) else []

    def _started(self) -> BatchLoop:
        if self._tables_to_come:
            raise QueryError(
                f"the table {min(self._tables_to_come)} needs rows from the start. Give them, or "
                "[], in the first input."
            )
        context = DriverContext(
            pool=self._pool,
            clock=lambda: self.now_s,
            emit=self._events.append,
            start_receiver=_no_receiver,
        )
        loop = BatchLoop(self._launch, context)
        loop.recover()
        return loop


def _no_receiver(context: ReceiverContext) -> Receiver:
    raise AssertionError("Every source of a test reads files.")
