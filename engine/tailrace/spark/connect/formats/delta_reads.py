"""The options of `read` and `readStream` for Delta Lake."""

import re
from datetime import datetime

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes.zone import session_zone
from tailrace.errors import QueryError, excerpt
from tailrace.formats import datetimes
from tailrace.spark.connect.formats import Fields, Read
from tailrace.spark.connect.options import Options

_TIME_TRAVEL = re.compile(r"(.*)@(?:[vV]([0-9]+)|([0-9]{17}))", re.DOTALL)
_AS_OF = {"versionAsOf", "timestampAsOf"}
_SIZE = re.compile(r"([0-9]+) *([kmgtp]?)b?")
_ALLOWANCES = ("allowSourceColumnRename", "allowSourceColumnDrop", "allowSourceColumnTypeChange")


def read_delta(read: Read) -> Fields:
    options = read.options
    if read.schema:
        raise QueryError(
            "[DELTA_UNSUPPORTED_SCHEMA_DURING_READ] a Delta table has its own schema. Remove "
            "schema(), and select the columns that you want."
        )
    has_feed = [options.flag(name) for name in ("readChangeFeed", "readChangeData")]
    fields: Fields = {"path": options.need("path"), "readChangeFeed": any(has_feed)}
    options.take("mergeSchema")  # It only affects writes.
    if read.is_stream:
        return {"delta": fields | _of_stream(read)}
    if any(has_feed):
        fields |= options.same("startingVersion", "endingVersion")
        fields |= times(options, "startingTimestamp", "endingTimestamp")
    fields |= options.same("versionAsOf") | times(options, "timestampAsOf")
    fields |= _as_of(read, fields)
    return {"delta": fields} | options.same("refreshInterval")


def _as_of(read: Read, given: Fields) -> Fields:
    """A path may end in `@v12` or `@20240301120000000`, unless a folder has that very name."""
    suffix = _TIME_TRAVEL.fullmatch(whole := given["path"])
    if not suffix or read.session.storage_at(whole).open(whole).entries("_delta_log"):
        return {}
    path, version, time = suffix.groups()
    if _AS_OF & given.keys():
        raise QueryError("the path names a version or a time, and so does an option. Remove one.")
    if not time:
        return {"path": path, "versionAsOf": version}
    text = re.sub(r"(....)(..)(..)(..)(..)(..)(...)", r"\1-\2-\3 \4:\5:\6.\7", time)
    return {"path": path, "timestampAsOf": _instant("the path's end", text)}


def _of_stream(read: Read) -> Fields:
    options = read.options
    options.refuse("versionAsOf", "timestampAsOf", "endingVersion", "endingTimestamp")
    # The checkpoint needs no log of schemas, and the watermark always waits for the first snapshot.
    options.take("schemaTrackingLocation", "schemaLocation", "streamingSourceTrackingId")
    options.take("withEventTimeOrder")
    fields = options.same("startingVersion", "maxFilesPerTrigger", "excludeRegex", *_ALLOWANCES)
    for name in _ALLOWANCES:
        if given := read.session.settings.get(f"spark.databricks.delta.streaming.{name}"):
            fields.setdefault(name, given)
    if size := options.take("maxBytesPerTrigger"):
        if not (found := _SIZE.fullmatch(size.strip().lower())):
            raise QueryError(f"maxBytesPerTrigger must be a size such as 1g, not {excerpt(size)}.")
        fields["maxBytesPerTrigger"] = int(found[1]) << 10 * " kmgtp".index(found[2] or " ")
    return {
        **fields,
        **times(options, "startingTimestamp"),
        "skipChangeCommits": options.flag("skipChangeCommits"),
        "ignoreDeletes": options.flag("ignoreDeletes"),
        "ignoreChanges": any([options.flag("ignoreChanges"), options.flag("ignoreFileDeletion")]),
        "failOnDataLoss": options.flag("failOnDataLoss", default=True),
    }


def times(options: Options, *names: str) -> Fields:
    return {name: _instant(name, text) for name, text in options.same(*names).items()}


def _instant(name: str, text: str) -> str:
    """As a cast reads it, in the session's time zone."""
    parsed = datetimes.parse(pa.array([text.strip()]), dt.TIMESTAMP, None, session_zone())
    try:
        return datetime.isoformat(parsed[0].as_py())
    except (TypeError, OverflowError):
        raise QueryError(
            f"[DELTA_TIMESTAMP_INVALID] {name}, {excerpt(text)}, is not a timestamp such "
            "as 2024-03-01 12:00:00."
        ) from None
