"""The summary that `tailrace inspect` prints, as plain data."""

from contextlib import suppress

from tailrace.checkpoint.history import History
from tailrace.checkpoint.log import OFFSETS, numbered, numbers_in, read_record
from tailrace.checkpoint.records import Blob, CorruptRecord, Json, Offsets, Run
from tailrace.inspection import dead_letters
from tailrace.inspection.positions import position_terms, slice_terms
from tailrace.inspection.reader import Checkpoint
from tailrace.inspection.savepoints import list_savepoints
from tailrace.inspection.tables import StateTable, state_tables
from tailrace.storage.concurrency import map_concurrently


def summary_of(checkpoint: Checkpoint) -> Json:
    metadata, files = checkpoint.metadata, dict[Blob, bytes]()
    logged, blocks = _logged(checkpoint), checkpoint.block_numbers()
    history, faults = checkpoint.read_newest(
        lambda h: (b for p in h.commit.positions.values() if "marks" in p.value for b in p.blobs),
        files.__setitem__,
    )
    if faults:
        raise faults[0]
    commit, origin = history.commit, metadata.origin
    return {
        "location": checkpoint.url,
        "kind": "savepoint" if checkpoint.savepoint else "checkpoint",
        "queryId": metadata.query_id,
        "queryName": metadata.identities[-1].name if metadata.identities else None,
        "restoredFrom": origin and {"savepoint": origin.savepoint, "batch": origin.batch},
        "outputMode": metadata.shape.output_mode,
        "lastBatch": commit.batch,
        "published": history.sealed or not commit.has_output,
        "pendingBatch": history.pending and history.pending.batch,
        "watermarkMs": commit.watermark_ms if commit.event_times else None,
        "greatestEventTimesMs": {name: each.greatest for name, each in commit.event_times.items()},
        "sources": {
            name: {
                "reads": metadata.shape.sources[name],
                "offsets": position_terms(position, files, blocks.get(name.lower(), [])),
            }
            for name, position in commit.positions.items()
        },
        "batches": _batches(logged, history),
        "state": list(map(_state, state_tables(metadata.as_of(commit)), commit.state)),
        "deadLetters": dead_letters.summary_of(checkpoint),
        "savepoints": list_savepoints(checkpoint),
        "sizes": _sizes(checkpoint),
    }


def _logged(checkpoint: Checkpoint) -> list[Offsets]:
    store = checkpoint.store

    def read(number: int) -> Offsets | None:
        with suppress(CorruptRecord):  # Cleanup may have deleted it. `--check` reports real damage.
            return read_record(store, numbered(OFFSETS, number), Offsets)
        return None

    found = map_concurrently(read, numbers_in(store, OFFSETS), is_remote=store.is_remote)
    return list(filter(None, found))


def _batches(logged: list[Offsets], history: History) -> list[Json]:
    committed = [offsets for offsets in logged if offsets.batch <= history.commit.batch]
    return [
        {
            "batch": offsets.batch,
            "committed": offsets is not history.pending,
            "timeMs": offsets.time_ms,
            "watermarkMs": offsets.watermark_ms if offsets.event_times else None,
            "inputBytes": sum(part.size for part in offsets.inputs.values()),
            "inputs": {name: slice_terms(part) for name, part in offsets.inputs.items()},
        }
        for offsets in [*committed, *filter(None, [history.pending])]
    ]


def _state(table: StateTable, runs: list[Run]) -> Json:
    blobs = {run.blob for run in runs}
    columns = table.relation().shown() if table.name else []
    return {
        "table": table.name,
        "operator": table.state.title,
        "columns": {column.name: str(column.type) for column in columns},
        "storedRows": sum(run.rows for run in runs),
        "files": len(blobs),
        "bytes": sum(blob.size for blob in blobs),
    }


def _sizes(checkpoint: Checkpoint) -> Json:
    sizes: Json = {}
    for entry in sorted(checkpoint.store.entries(), key=lambda entry: entry.key):
        size = sizes.setdefault(entry.key.partition("/")[0], {"files": 0, "bytes": 0})
        size["files"] += 1
        size["bytes"] += entry.size
    return sizes
