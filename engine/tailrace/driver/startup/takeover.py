"""Takes ownership of a checkpoint, and writes the query's metadata to it."""

import uuid
from collections.abc import Callable

from tailrace.checkpoint.history import read_start
from tailrace.checkpoint.log import CheckpointLog
from tailrace.checkpoint.records import Commit, Json, Metadata, QueryShape
from tailrace.checkpoint.restore import RecoveryPoint, read_recovery_point, restore
from tailrace.dataflow.state_schema import StateSchema
from tailrace.driver.startup.compatibility import changed_rules, require_compatible
from tailrace.driver.startup.earlier_output import check_earlier_output
from tailrace.driver.startup.identity import identities_after
from tailrace.driver.startup.launch import Launch
from tailrace.driver.startup.source_changes import SourceChanges, continues
from tailrace.storage.concurrency import run_concurrently


def checked_recovery_point(launch: Launch, shape: QueryShape) -> RecoveryPoint:
    """Refuses a query that does not fit the checkpoint or its sinks. Writes nothing."""
    point = read_recovery_point(launch.storage, launch.checkpoint, launch.savepoint)
    if point.required:
        require_compatible(point.url, point.required.shape, shape)
        identities_after(
            launch, [] if point.savepoint else point.required.identities, point.last_batch
        )
    check_earlier_output(launch, point)
    return point


def take_over(
    launch: Launch,
    shape: QueryShape,
    starting_point: Callable[[], Commit],
    warn: Callable[[str], None],
) -> tuple[CheckpointLog, Metadata]:
    point = checked_recovery_point(launch, shape)
    if point.required and (change := changed_rules(point.required.shape, shape)):
        warn(f"{change} Output and state from earlier batches stay as the old rules made them.")
    fresh = None if point.required else _new_metadata(launch, shape, starting_point, point.metadata)
    log = CheckpointLog(store := launch.storage.open(launch.checkpoint))
    # Read again, since the previous owner may have written after the first check. Once fenced, it
    # can write at most one more record.
    _, (found, started) = run_concurrently(
        log.require_fencing, lambda: read_start(store), is_remote=store.is_remote
    )
    if point.savepoint:
        found, started = restore(log, launch.storage, point.url), True
    if found and started:
        state = _refreshed_schema(store.url, point.required or found, found, shape)
        changes = SourceChanges(found.shape, shape)
        known = found.shape.former_sources | found.shape.sources
        if names := {n for n, now in shape.sources.items() if not continues(known.get(n, ""), now)}:
            found = _with_sources(found, names, starting_point(), launch.schemas)
        shape = shape.model_copy(update={"former_sources": changes.former_sources()})
    else:
        # Until a batch is logged anything may change, so that a wrong first try costs nothing.
        found = fresh or _new_metadata(launch, shape, starting_point, found)
        state = shape.state
    revised = {
        "shape": shape.model_copy(update={"state": state}),
        "identities": identities_after(launch, found.identities, point.last_batch),
    }
    log.describe(metadata := found.model_copy(update=revised))
    return log, metadata


def _with_sources(found: Metadata, names: set[str], start: Commit, schemas: Json) -> Metadata:
    positions = found.start.positions | {name: start.positions[name] for name in names}
    start = found.start.model_copy(update={"positions": positions})
    return found.model_copy(update={"start": start, "schemas": schemas | found.schemas})


def _refreshed_schema(url: str, required: Metadata, found: Metadata, shape: QueryShape) -> Json:
    """The state schema to store. Commits rely on the stored one, so it is replaced only by one with
    the same layout."""
    match = require_compatible(url, required.shape, shape)
    saved, wanted = (StateSchema.from_json(each) for each in (found.shape.state, match.schema))
    return match.schema if saved.layout == wanted.layout else found.shape.state


def _new_metadata(
    launch: Launch, shape: QueryShape, starting_point: Callable[[], Commit], saved: Metadata | None
) -> Metadata:
    if saved and saved.shape == shape and saved.schemas == launch.schemas:
        return saved.model_copy(update={"identities": []})
    return Metadata(
        query_id=uuid.uuid4().hex,
        shape=shape,
        start=_keeping_positions(starting_point(), saved, shape),
        schemas=launch.schemas,
    )


def _keeping_positions(start: Commit, saved: Metadata | None, shape: QueryShape) -> Commit:
    """Keeps the starting positions of an earlier attempt. Otherwise a source that starts at
    `latest` would skip what has arrived since."""
    kept = {
        name: saved.start.positions[name]
        for name, source in shape.sources.items()
        if saved and saved.shape.sources.get(name) == source
    }
    return start.model_copy(update={"positions": start.positions | kept})
