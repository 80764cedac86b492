"""A rebuild replays history in a checkpoint of its own, inside the query's, and with no sink.

It takes no ownership meanwhile, so the old query may go on running, and its state stays usable. One
write of the metadata then puts the new state in place of the last commit's.
"""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from tailrace.checkpoint.cleanup import REBUILDS, CleanupFailed, discard
from tailrace.checkpoint.history import current_metadata, read_history, read_start
from tailrace.checkpoint.log import CheckpointLog
from tailrace.checkpoint.records import Commit, EventTimes, Handover, Json, Metadata, Position
from tailrace.checkpoint.restore import read_recovery_point, restore
from tailrace.checkpoint.waypoints import read_waypoints
from tailrace.connectors.protocols.sources import Replay, Source
from tailrace.dataflow.state_schema import StateSchema
from tailrace.driver.rebuild.history import start_of
from tailrace.driver.startup.compatibility import require_compatible
from tailrace.driver.startup.identity import identities_after
from tailrace.driver.startup.launch import Launch, Replays, no_receiver
from tailrace.driver.startup.source_changes import continues
from tailrace.errors import HistoryGone, Refused
from tailrace.spec.manifest import Checkpoint, Trigger
from tailrace.storage import Store

_CLOSE_ENOUGH_S = 2.0
"""Once a round is as short as this, the old query is stopped for the last one."""
_MOST_ROUNDS = 20


@dataclass(frozen=True)
class _Saved:
    store: Store
    metadata: Metadata
    commit: Commit

    @property
    def positions(self) -> dict[str, Position]:
        return self.metadata.start.positions | self.commit.positions


def incompatibility(launch: Launch) -> Refused | None:
    """Why the query cannot go on from its checkpoint's state, if it cannot."""
    point = read_recovery_point(launch.storage, launch.checkpoint, launch.savepoint)
    try:
        if point.required:
            require_compatible(point.url, point.required.shape, launch.query.shape)
    except Refused as refusal:
        return refusal
    return None


def needs_rebuild(launch: Launch) -> bool:
    given = launch.query.spec.checkpoint
    may = given and given.on_incompatible_change == "rebuild" and not launch.program
    return bool(may and incompatibility(launch))


class Rebuild:
    def __init__(self, launch: Launch, clock: Callable[[], float] = time.time) -> None:
        self._launch, self._query, self._clock = launch, launch.query, clock
        self._store = launch.storage.open(launch.checkpoint)

    def checked(self) -> dict[str, int]:
        """About how many bytes each source has left to replay. Refuses a rebuild that cannot
        finish, and writes nothing."""
        saved = self._saved()
        identities_after(self._launch, saved.metadata.identities, saved.commit.batch)
        stored = [each.label for each in self._query.sink_plans if each.spec.options.is_durable]
        if stored and self._query.spec.output_mode == "changes":
            raise Refused(
                f"With outputMode changes, the sink {stored[0]} holds the old query's result, "
                "which a rebuild would not replace. Use a new checkpoint and an empty sink."
            )
        shadow, sizes = self._shadow(saved), {}
        metadata, has_started = read_start(own := shadow.storage.open(shadow.checkpoint))
        done = read_history(own, metadata).commit if metadata and has_started else None
        for name in shadow.query.sources:
            try:
                with closing(self._source(shadow, name)) as source:
                    source.open(done.positions[name] if done else source.starting_position(), 0)
                    source.poll()
                    sizes[name] = source.backlog()
            except HistoryGone as gone:
                raise Refused(
                    f"The new query's state cannot be rebuilt from the source {name}: {gone}. "
                    "Nothing was written. Undo the change, or set a new spec.checkpoint.location "
                    "to start with empty state."
                ) from None
        return sizes

    def catching_up(self) -> Iterator[Launch]:
        """Bounded runs, which the caller takes to their ends. Each replays what the old query has
        committed since the one before."""
        for _ in range(_MOST_ROUNDS):
            saved, began = self._saved(), self._clock()
            self._discard_others(saved)
            yield self._shadow(saved)
            is_near = self._clock() - began < _CLOSE_ENOUGH_S
            if is_near or self._saved().commit.batch == saved.commit.batch:
                return

    def rounds(self) -> Iterator[Launch]:
        """As `catching_up`, but it goes on until the new state has been handed over."""
        launch = self._launch
        if read_recovery_point(launch.storage, launch.checkpoint, launch.savepoint).savepoint:
            restore(CheckpointLog(self._store), launch.storage, launch.savepoint or "")
        yield from self.catching_up()
        (log := CheckpointLog(self._store)).require_fencing()
        while incompatibility(launch):  # The old driver may still have made one last commit.
            yield (shadow := self._shadow(saved := self._saved()))
            log.describe(self._handed_over(saved, shadow))

    def _saved(self) -> _Saved:
        launch = self._launch
        point = read_recovery_point(launch.storage, launch.checkpoint, launch.savepoint)
        if point.savepoint:
            store = launch.storage.open(point.url)
            return _Saved(store, point.savepoint.metadata, point.savepoint.commit)
        metadata = current_metadata(self._store)
        return _Saved(self._store, metadata, read_history(self._store, metadata).commit)

    def _kept_sources(self, saved: _Saved) -> list[str]:
        """Any other source is new, and starts after the hand-over."""
        shape = saved.metadata.as_of(saved.commit).shape
        before = shape.former_sources | shape.sources
        return [
            name
            for name, now in self._query.shape.sources.items()
            if continues(before.get(name, ""), now)
        ]

    def _folder(self, saved: _Saved) -> str:
        """The same change to the same state gets the same folder, and so goes on after a crash."""
        query = self._query
        texts = [saved.commit.handover_id, query.shape.model_dump_json(), query.meaning]
        return f"{REBUILDS}/{hashlib.sha256(repr(texts).encode()).hexdigest()[:16]}"

    def _shadow(self, saved: _Saved) -> Launch:
        query, waypoints, sources = self._query, read_waypoints(saved.store), {}
        for name in self._kept_sources(saved) if query.stages else ():
            start: Json | None = start_of(query, name, saved.commit.watermark_ms, waypoints)
            start = start or saved.metadata.start.positions[name].value
            sources[name] = Replay(start, saved.positions[name], saved.store)
        url = f"{self._store.url}/{self._folder(saved)}"
        changed: dict[str, object] = {
            "trigger": Trigger.model_validate({"availableNow": True}),
            "checkpoint": Checkpoint(location=url),
            **dict.fromkeys(["sink", "dead_letters", "late_rows"]),
            "sinks": [],
        }
        shadow = replace(
            query,
            spec=query.spec.model_copy(update=changed),
            sources={name: query.sources[name] for name in sources},
            sink_plans=[],
        )
        watermark_ms = saved.commit.watermark_ms if _emitted_by_watermark(saved) else None
        return replace(
            self._launch,
            query=shadow,
            checkpoint=url,
            new_tables=(),
            runs_empty_batches=True,
            replays=Replays(sources, watermark_ms),
        )

    def _source(self, launch: Launch, name: str) -> Source:
        spec = launch.query.sources[name].spec
        return launch.open_source(spec, self._clock, lambda _: None, no_receiver)

    def _handed_over(self, saved: _Saved, shadow: Launch) -> Metadata:
        own, folder = shadow.storage.open(shadow.checkpoint), self._folder(saved)
        built, old = read_history(own, current_metadata(own)).commit, saved.commit
        kept, starts = self._kept_sources(saved), {}
        for name in self._query.sources.keys() - kept:
            with closing(self._source(self._launch, name)) as source:
                starts[name] = source.starting_position()
        # Runs are ordered by batch, so those of later batches must have higher numbers.
        shift, id_ = max(0, built.batch - old.batch), folder.rpartition("/")[2]
        state = [
            [
                run._replace(
                    blob=run.blob._replace(key=f"{folder}/{run.blob.key}"), batch=run.batch - shift
                )
                for run in runs
            ]
            for runs in built.state
        ]
        now = EventTimes(last_input_at=int(self._clock() * 1000))
        commit = Commit(
            batch=old.batch,
            positions={name: saved.positions[name] for name in kept} | starts,
            watermark_ms=max(old.watermark_ms, built.watermark_ms) if self._query.watermarks else 0,
            event_times={name: built.event_times.get(name, now) for name in self._query.watermarks},
            state=state,
            touched_ms=max(old.touched_ms, built.touched_ms),
            forgotten_ms=built.forgotten_ms,
            key_encoding=built.key_encoding,
            handover_id=id_,
        )
        metadata = saved.metadata
        positions = {name: metadata.start.positions[name] for name in kept} | starts
        handover = Handover(commit=commit, before=metadata.as_of(old).shape, kept_sources=kept)
        return metadata.model_copy(
            update={
                "shape": self._query.shape,
                "start": metadata.start.model_copy(
                    update={"positions": metadata.start.positions | positions}
                ),
                "schemas": metadata.schemas | self._launch.schemas,
                "handover": handover,
            }
        )

    def _discard_others(self, saved: _Saved) -> None:
        """Removes the rebuilds that were given up."""
        own = (f"{self._folder(saved)}/", f"{REBUILDS}/{saved.commit.handover_id}/")
        with suppress(CleanupFailed):
            keys = (entry.key for entry in self._store.entries(REBUILDS))
            discard(self._store, [key for key in keys if not key.startswith(own)])


def _emitted_by_watermark(saved: _Saved) -> bool:
    """If not, the old watermark says nothing about what the sinks have, and may have lagged."""
    shape = saved.metadata.as_of(saved.commit).shape
    states = StateSchema.from_json(shape.state).operators
    has_timers = any(state.kind == "function_state" for state in states)
    closes = shape.output_mode == "append" and any(state.expires for state in states)
    return bool(saved.commit.event_times) and (closes or has_timers)
