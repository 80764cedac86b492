"""Reads the text files of a checkpoint of Spark's."""

import json
import uuid
from dataclasses import dataclass
from typing import Any

from tailrace.checkpoint.log import COMMITS, OFFSETS, numbers_in
from tailrace.errors import Refused
from tailrace.storage import Store


class NotCarried(Refused):
    """Some state cannot be converted. A rebuild can still make it."""


@dataclass(frozen=True)
class SparkCheckpoint:
    store: Store
    query_id: str
    batch: int
    """The last one. Spark counts from 0."""
    offsets: list[Any]
    """For each source, in the order of the plan's leaves. None if it has given nothing yet."""
    watermark_ms: int
    next_watermark_ms: int


def read_checkpoint(store: Store) -> SparkCheckpoint | None:
    """None if Spark never began a batch."""
    planned, committed = (max(numbers_in(store, each), default=-1) for each in (OFFSETS, COMMITS))
    if planned > committed:
        raise Refused(
            f"Spark began batch {planned} and did not commit it, so the sink may have some of its "
            "rows. Stop Spark's query, and run it once with trigger(availableNow=True)."
        )
    if committed < 0:
        return None
    try:
        notes, *offsets = _lines(store, f"{OFFSETS}/{committed}")
        outcome = _lines(store, f"{COMMITS}/{committed}", ("v1", "v2"))[0]
        if notes["conf"].get("spark.sql.streaming.multipleWatermarkPolicy", "min") != "min":
            raise Refused("Its multipleWatermarkPolicy is not min, which is the only one here.")
        return SparkCheckpoint(
            store=store,
            query_id=uuid.UUID(json.loads(store.get("metadata"))["id"]).hex,
            batch=committed,
            offsets=offsets,
            watermark_ms=notes["batchWatermarkMs"],
            next_watermark_ms=max(notes["batchWatermarkMs"], outcome["nextBatchWatermarkMs"]),
        )
    except (ValueError, LookupError, TypeError, FileNotFoundError):
        raise Refused(
            f"The metadata, or the offsets or commit of batch {committed}, is damaged. Restore it."
        ) from None


def _lines(store: Store, key: str, versions: tuple[str, ...] = ("v1",)) -> list[Any]:
    version, *lines = store.get(key).decode().splitlines()
    if version not in versions:
        raise Refused(f"{key} has the format {version[:20]!r}, and only v1 can be read.")
    return [None if line == "-" else json.loads(line) for line in lines]
