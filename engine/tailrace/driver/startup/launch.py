"""Everything about a run that is settled before it starts, with no side effect."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import permutations
from pathlib import Path

from tailrace.catalog.manifests import NewTable, names_tables, with_tables_found
from tailrace.checkpoint.records import Marker
from tailrace.connectors.dead_letters import JSON_LINES, dead_letter_columns
from tailrace.connectors.files.listing import FileSet, is_visible
from tailrace.connectors.protocols.sinks import Destination
from tailrace.connectors.protocols.sources import (
    Receiver,
    ReceiverContext,
    Replay,
    Source,
    SourceContext,
    Warn,
)
from tailrace.connectors.registry import connector_of
from tailrace.dataflow.graph import CompiledQuery
from tailrace.dataflow.messages import Job
from tailrace.driver.protocol import DriverContext, Program
from tailrace.driver.startup.schemas import with_schemas
from tailrace.driver.startup.statement_check import check_statements
from tailrace.errors import HistoryGone, Message, QueryError, Refused
from tailrace.expressions.folder import in_folder
from tailrace.formats.writers import extension
from tailrace.monitor.notices import Notices
from tailrace.operators.python.declared import check_functions
from tailrace.spec import inputs
from tailrace.spec.loader import Manifest
from tailrace.spec.manifest import UNNAMED, Spec
from tailrace.spec.sinks import DEAD_LETTERS, LATE_ROWS, Sink, json_files
from tailrace.spec.variables import connector_variables
from tailrace.sql.table_sql import TableSql
from tailrace.storage import Storage


@dataclass(frozen=True)
class Replays:
    sources: Mapping[str, Replay]
    watermark_ms: int | None
    """Where the watermark must end, if the old query had one."""


def no_receiver(context: ReceiverContext) -> Receiver:
    raise AssertionError("A source starts its receiver only when it is given a position.")


@dataclass(frozen=True, kw_only=True)
class Launch:
    name: str
    is_named: bool = False
    """Whether the user chose the name, so that it tells this query from others."""
    job_code: str = ""
    job_labels: tuple[str, ...] = ()
    """What tells a DStream job from others: its appName, file name and output folders."""
    query: CompiledQuery
    storage: Storage
    checkpoint: str
    starts_afresh: bool = False
    """Whether each run gets a new checkpoint, though the spec has one."""
    runs_empty_batches: bool = True
    """If not, a window or a timer that is due waits for the next batch with input."""
    schemas: dict[str, str] = field(default_factory=dict)
    """The sources' inferred schemas."""
    new_tables: Sequence[NewTable] = ()
    program: Callable[["Launch", DriverContext, Notices], Program] | None = None
    """Runs in place of `query`, which then only declares the sources. DStreams use it."""
    replays: Replays | None = None
    """Set if this run only rebuilds state."""

    @property
    def savepoint(self) -> str | None:
        given = self.query.spec.checkpoint
        return given.from_savepoint if given else None

    @cached_property
    def dead_letters(self) -> Sink:
        spec = self.query.spec
        if spec.dead_letters:
            return spec.dead_letters.sink
        own = f"{self.checkpoint}/dead-letters" if spec.checkpoint else f"_dead-letters/{self.name}"
        return json_files(DEAD_LETTERS, self.storage.resolve(own))

    @cached_property
    def destinations(self) -> dict[str, Destination]:
        spec = self.query.spec
        sinks = [
            (each.spec, each.table_columns, each.output_mode) for each in self.query.sink_plans
        ]
        sinks.append((self.dead_letters, dead_letter_columns(self.dead_letters), "append"))
        if spec.late_rows:
            sinks.append((json_files(LATE_ROWS, spec.late_rows.path), JSON_LINES, "append"))
        supplied = {sink_plan.label: sink_plan.supplied for sink_plan in self.query.sink_plans}
        keys = {sink_plan.label: sink_plan.key for sink_plan in self.query.sink_plans}
        return {
            sink.label: Destination(
                spec=sink,
                columns=columns,
                output_mode=mode,
                storage=self.storage,
                key=keys.get(sink.label, ()),
                supplied=supplied.get(sink.label),
                compile_expression=TableSql(self.query.semantics),
            )
            for sink, columns, mode in sinks
        }

    def job(self, query_id: str, signature: Marker | None) -> Job:
        return Job(
            query=self.query,
            query_id=query_id,
            signature=signature,
            storage=self.storage,
            checkpoint=self.checkpoint,
            destinations=self.destinations,
            tables={},
            is_replay=self.replays is not None,
        )

    def open_source(
        self,
        source: inputs.Source,
        clock: Callable[[], float],
        warn: Warn,
        start_receiver: Callable[[ReceiverContext], Receiver],
    ) -> Source:
        context = self.source_context(source, clock, warn, start_receiver)
        connector = self.query.sources[source.name].connector
        if not self.replays:
            return connector.source(context)
        if not connector.replay:
            raise HistoryGone(f"a {source.kind} source cannot be read again")
        return connector.replay(context, self.replays.sources[source.name])

    def source_context(
        self,
        source: inputs.Source,
        clock: Callable[[], float],
        warn: Warn,
        start_receiver: Callable[[ReceiverContext], Receiver],
    ) -> SourceContext:
        sinks = (sink_plan.connector for sink_plan in self.query.sink_plans)
        receiver = self.query.sources[source.name].connector.receiver
        return SourceContext(
            spec=source,
            storage=self.storage,
            checkpoint=self.storage.open(self.checkpoint),
            bounded=self.query.spec.trigger.bounded,
            is_continuous=bool(self.query.spec.trigger.continuous),
            clock=clock,
            warn=lambda message: warn(Message.of(message).between(f"Source {source.name}: ")),
            start_receiver=lambda given: start_receiver(replace(given, receiver=receiver)),
            query_name=self.name,
            is_temporary=self.starts_afresh or not self.query.spec.checkpoint,
            whole_partitions=any(
                s.publishes_from_executors or s.writes_from_executors for s in sinks
            ),
        )


def storage_for(
    spec: Spec, folder: Path, *, in_pod: bool = False, secrets: Mapping[str, str] = {}
) -> Storage:
    paths = (spec.read_paths() | spec.written_paths()).values()
    carried = [] if in_pod else [name for name in connector_variables(spec) if name in os.environ]
    return replace(
        Storage.for_paths(paths, spec.storage, folder, in_pod=in_pod),
        secrets={name: os.environ[name] for name in carried} | dict(secrets),
    )


def _with_tables_found(manifest: Manifest, in_pod: bool) -> tuple[Manifest, list[NewTable]]:
    if not names_tables(manifest.spec):
        return manifest, []
    storage = storage_for(manifest.spec, manifest.folder, in_pod=in_pod)
    spec, new_tables = with_tables_found(manifest.spec, storage)
    return replace(manifest, spec=spec), new_tables


def checked_query(manifest: Manifest, *, in_pod: bool = False) -> CompiledQuery:
    """It touches data and servers only to find a schema that the manifest leaves out."""
    from tailrace.sql.compiler import compile_query  # The driver has no use for a parser.

    spec = _with_tables_found(manifest, in_pod)[0].spec
    if spec.python:
        raise Refused("spec.python: a job's queries exist only once it runs. Use tailrace run.")
    if any(entry.finds_schema for _, entry in spec.inputs()):
        spec = with_schemas(spec, storage_for(spec, manifest.folder, in_pod=in_pod))
    try:
        check_functions(spec.functions, manifest.folder)
        with in_folder(manifest.folder):
            query = compile_query(spec, order_is_known=not in_pod)
        check_statements(query)
    except QueryError as error:
        raise Refused(str(error)) from None
    return query


def prepare(manifest: Manifest, throw_away_checkpoint: str, *, in_pod: bool = False) -> Launch:
    manifest, new_tables = _with_tables_found(manifest, in_pod)
    spec, query = manifest.spec, checked_query(manifest, in_pod=in_pod)
    storage = storage_for(spec, manifest.folder, in_pod=in_pod)
    checkpoint = spec.checkpoint.location if spec.checkpoint else throw_away_checkpoint
    return Launch(
        name=manifest.name,
        is_named=manifest.name != UNNAMED,
        query=query,
        storage=storage,
        checkpoint=storage.resolve(checkpoint),
        new_tables=new_tables,
        schemas={
            given.name: found.columns
            for given, found in zip(spec.sources, query.spec.sources, strict=True)
            if found.columns and not given.columns
        },
    )


def check_outputs(launch: Launch) -> None:
    for destination in launch.destinations.values():
        connector_of(destination).check(destination)


def check_paths(spec: Spec, storage: Storage) -> None:
    """Refuse inputs that are not there, and a query that would read what it writes."""
    written = {place: storage.resolve(path) for place, path in spec.written_paths().items()}
    ends = [f".{extension(s.format_name, None)}" for s in spec.all_sinks().values()]
    ends = ["", ".json", *ends, *(f"{end}.gz" for end in ends)]
    for where, entry in spec.inputs():
        if not entry.files:
            continue
        place = f"{where}.files.path"
        try:
            files = FileSet(entry.files, storage)
            files.require_present()
        except QueryError as error:
            raise type(error)(f"{place}: {error}") from None
        for other, url in written.items():
            if any(files.would_read(f"{url}/part-0{end}") for end in ends):
                raise QueryError(
                    f"{other} is inside {place}, so the query would read its own files. Move it, "
                    "or start its folder's name with _."
                )
    for (outer, folder), (inner, url) in permutations(written.items(), 2):
        is_inside = f"{url}/".startswith(f"{folder}/")
        is_seen = is_inside and is_visible(f"{url.removeprefix(folder)}/file")
        if is_seen and outer in spec.output_paths():
            raise QueryError(
                f"{inner} is inside {outer}, where readers would take it for output. Move it, or "
                "start its folder's name with _."
            )
