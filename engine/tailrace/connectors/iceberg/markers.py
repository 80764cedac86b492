"""A table's markers.

Each snapshot's summary names its query and batch, so a rollback takes the marker back with the
rows. A property of the table has the query's newest marker too, which outlasts the snapshot.
"""

from collections.abc import Sequence

from tailrace.checkpoint.records import Json, Marker
from tailrace.connectors.iceberg.metadata import Metadata

_PROPERTY = "tailrace.writer."
_QUERY, _BATCH, _RUN = "tailrace.query-id", "tailrace.batch", "tailrace.run-id"


class _Recorded(Marker):
    snapshot_id: int


def summary_of(marker: Marker) -> dict[str, str]:
    return {_QUERY: marker.query_id, _BATCH: str(marker.batch), _RUN: marker.run_id}


def recording(marker: Marker, snapshot_id: int) -> Sequence[Json]:
    text = _Recorded(**dict(marker), snapshot_id=snapshot_id).model_dump_json()
    return [{"action": "set-properties", "updates": {_PROPERTY + marker.query_id: text}}]


def is_marker(name: str) -> bool:
    return name.startswith(_PROPERTY)


def writers(metadata: Metadata) -> list[Marker]:
    """The streams that have ever written, each with its lineage."""
    texts = (text for name, text in metadata.properties.items() if is_marker(name))
    return [_Recorded.model_validate_json(text) for text in texts]


def newest(metadata: Metadata, query_id: str) -> Marker | None:
    """The marker of the query's last batch that the table has."""
    text = metadata.properties.get(_PROPERTY + query_id)
    recorded = _Recorded.model_validate_json(text) if text else None
    lineage = recorded.lineage if recorded else []
    for snapshot in metadata.ancestors(metadata.head_id):
        if (summary := snapshot.get("summary", {})).get(_QUERY) == query_id:
            batch, run_id = int(summary[_BATCH]), summary.get(_RUN, "")
            return Marker(query_id=query_id, batch=batch, run_id=run_id, lineage=lineage)
    if recorded and recorded.snapshot_id not in metadata.snapshots:
        return Marker(**recorded.model_dump(exclude={"snapshot_id"}))
    return None


def has_batch(metadata: Metadata, query_id: str, batch: int) -> bool:
    return (found := newest(metadata, query_id)) is not None and found.batch >= batch
