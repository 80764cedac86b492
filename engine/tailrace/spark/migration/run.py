"""Migrates a job's queries. All that cannot be carried over is named before anything is written."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tailrace.checkpoint import migrated
from tailrace.driver.startup.launch import Launch
from tailrace.errors import QueryError, Refused
from tailrace.planner.logical.nodes import Node
from tailrace.spark.migration.export import SparkState, states_in
from tailrace.spark.migration.operators import Convert, conversions
from tailrace.spark.migration.positions import Span, spans_of
from tailrace.spark.migration.spark_checkpoint import NotCarried, SparkCheckpoint, read_checkpoint
from tailrace.spark.migration.writing import write_checkpoint

Export = Callable[[Sequence[SparkCheckpoint]], list[Path]]
_REBUILD = (
    'To compute it again from the sources, add .option("onIncompatibleChange", "rebuild") to the '
    "query's writer, and migrate again."
)


@dataclass(eq=False)
class _Move:
    launch: Launch
    plan: Node
    spark: SparkCheckpoint
    spans: dict[str, Span]
    states: list[tuple[SparkState, Convert]] | None
    """None if they are left to a rebuild."""
    note: str = ""

    @property
    def may_rebuild(self) -> bool:
        given = self.launch.query.spec.checkpoint
        return bool(given and given.on_incompatible_change == "rebuild")


class _Problems(list[str]):
    @contextmanager
    def of(self, launch: Launch) -> Iterator[None]:
        try:
            yield
        except QueryError as error:
            advice = f" {_REBUILD}" if isinstance(error, NotCarried) else ""
            self.append(f"{_label(launch)}: {error}{advice}")

    def refuse(self) -> None:
        if self:
            raise Refused("\n".join([*self, "Nothing was written."]))


def migrate_queries(queries: Sequence[tuple[Launch, Node]], export: Export) -> Iterator[str]:
    """Gives a line for each query."""
    moves, problems, skipped = list[_Move](), _Problems(), list[str]()
    for launch, plan in {each[0].checkpoint: each for each in queries}.values():
        with problems.of(launch):
            if isinstance(found := _survey(launch, plan), str):
                skipped.append(f"{_label(launch)}: {found}")
            else:
                moves.append(found)
    stateful = [m for m in moves if m.launch.query.stages or m.spark.store.folders("state")]
    exported = [m for m in stateful if m.spark.store.folders("state")]
    folders = export([move.spark for move in exported]) if exported else []
    for move in stateful:
        with problems.of(move.launch):
            _convert(move, folders[exported.index(move)] if move in exported else None)
    problems.refuse()
    yield from skipped
    for move in moves:
        _require_unchanged(move.spark)
        rows = write_checkpoint(move.launch, move.spark, move.spans, move.states)
        state = move.note or (f"It has {rows:,} rows of state." if move.states else "")
        yield f"{_label(move.launch)}: goes on with batch {move.spark.batch + 1}. {state}".strip()


def _label(launch: Launch) -> str:
    if not launch.query.spec.checkpoint:
        return launch.name
    return launch.checkpoint.removesuffix(f"/{migrated.FOLDER}")


def _survey(launch: Launch, plan: Node) -> _Move | str:
    """A text says why there is nothing to do."""
    if not launch.checkpoint.endswith(f"/{migrated.FOLDER}"):
        return "has no checkpoint of Spark's, so nothing was carried over."
    store = launch.storage.open(_label(launch))
    if migrated.last_spark_batch(store) is not None:
        return "has been migrated already."
    if (spark := read_checkpoint(store)) is None:
        raise Refused("Spark never ran a batch. Remove the folder, and the query starts afresh.")
    return _Move(launch, plan, spark, spans_of(launch, plan, spark), [])


def _convert(move: _Move, folder: Path | None) -> None:
    try:
        move.states = conversions(move.launch.query, move.plan, states_in(folder) if folder else [])
        for state, convert in move.states:  # A trial, since some rows may be refused.
            for rows in state.parts():
                convert(rows)
    except NotCarried as error:
        if not move.may_rebuild:
            raise
        move.states, move.note = None, f"Its first start rebuilds its state. {error}"


def _require_unchanged(spark: SparkCheckpoint) -> None:
    if (now := read_checkpoint(spark.store)) is None or now.batch != spark.batch:
        raise Refused(f"Spark is still running on {spark.store.url}. Stop it, and migrate again.")
