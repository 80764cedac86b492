"""The JSON of a record in an old format, converted one format at a time."""

from typing import Any

from tailrace.checkpoint.migrations.state import schema_of

Json = dict[str, Any]


def migrate_record(body: Json, record: str, version: int) -> Json:
    """`record` is the name of its class. Offsets are the same in every format."""
    match record:
        case "Savepoint":
            body["metadata"] = migrate_record(body["metadata"], "Metadata", version)
            body["commit"] = migrate_record(body["commit"], "Commit", version)
        case "Metadata":
            body["start"] = migrate_record(body["start"], "Commit", version)
            if version < 2:
                _metadata_to_2(body)
            _metadata_to_3(body)
        case "Commit":
            if version < 2:
                _commit_to_2(body)
            _commit_to_3(body)
    return body


def _commit_to_2(commit: Json) -> None:
    for runs in commit["state"]:
        for run in runs:
            run.setdefault("row_bytes", 100)


def _commit_to_3(commit: Json) -> None:
    """A `foreachBatch` function was called after the commit. Now it is called before."""
    for delivery in commit.get("deliveries", {}).values():
        if delivery["connector"] == "foreach_batch":
            for part in delivery["parts"]:
                size = sum(blob["size"] for blob in part["blobs"])
                part["value"] |= {"callPending": True, "bytes": size}


def _metadata_to_2(metadata: Json) -> None:
    """Format 1 had only aggregates as state, and only UTC as the time zone."""
    metadata["shape"].setdefault("time_zone", "UTC")
    for operator in metadata["shape"]["operators"]:
        operator.setdefault("kind", "an aggregate")


def _metadata_to_3(metadata: Json) -> None:
    shape = metadata["shape"]
    shape["state"] = schema_of(
        shape.pop("operators"),
        names=metadata.pop("names", {}),
        lags_ms=metadata.pop("lags_ms", None),
        is_dstream=shape["output_mode"] == "dstream",
    )
