"""Spark's offsets, as the positions of our sources."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from tailrace.checkpoint.records import Json, Position
from tailrace.connectors.files.changes import ChangeDetector
from tailrace.connectors.files.listing import FileSet
from tailrace.connectors.files.marks import Mark, Marks
from tailrace.connectors.files.spark_log import entries_of
from tailrace.connectors.files.unfinished import EndChecker
from tailrace.connectors.protocols.sources import SourceContext
from tailrace.driver.startup.launch import Launch, no_receiver
from tailrace.errors import Refused
from tailrace.planner.logical.nodes import Node, Scan
from tailrace.spark.migration.spark_checkpoint import SparkCheckpoint
from tailrace.storage import FileStatus
from tailrace.storage.concurrency import map_concurrently

_OTHER_SOURCE = "Migrate the job as Spark last ran it."


class Span(NamedTuple):
    """What Spark has read of a source. A rebuild replays it."""

    start: Position
    end: Position


@dataclass(frozen=True)
class _Source:
    context: SourceContext
    fresh: Json
    """Where a new query would start."""
    spark: SparkCheckpoint
    folder: str
    offset: Any = field(repr=False)

    def first_note(self) -> str:
        """What Spark's source wrote when it first started."""
        return self.spark.store.get(f"{self.folder}/0").decode().partition("\n")[2]


def spans_of(launch: Launch, plan: Node, spark: SparkCheckpoint) -> dict[str, Span]:
    names = {source.table: name for name, source in launch.query.sources.items()}
    order = [names[table] for table in _leaves(plan) if table in names]
    if len(order) != len(spark.offsets):  # Spark may count a source that is read twice as one.
        order = list(dict.fromkeys(order))
    if len(order) != len(spark.offsets):
        raise Refused(
            f"It has {len(order)} source(s), and Spark's had {len(spark.offsets)}. {_OTHER_SOURCE}"
        )
    spans: dict[str, Span] = {}
    for number, (name, offset) in enumerate(zip(order, spark.offsets, strict=True)):
        spec = launch.query.sources[name].spec
        if offset != spark.offsets[order.index(name)]:
            raise Refused(f"Spark read the {spec.kind} source twice, up to different offsets.")
        if spec.kind not in _CONVERTERS:
            raise Refused(f"The position of a {spec.kind} source cannot be carried over.")
        if name in spans:
            continue
        given = (spec, time.time, lambda _: None, no_receiver)
        with closing(launch.open_source(*given)) as source:
            fresh = source.starting_position().value
        try:
            found = _Source(
                launch.source_context(*given), fresh, spark, f"sources/{number}", offset
            )
            spans[name] = _CONVERTERS[spec.kind](found)
        except (ValueError, LookupError, TypeError, AttributeError, FileNotFoundError):
            raise Refused(
                f"Spark's source {number} is damaged, or no {spec.kind} source. {_OTHER_SOURCE}"
            ) from None
    return spans


def _leaves(node: Node) -> Iterator[str]:
    if isinstance(node, Scan):
        yield node.table
    for child in node.children:
        yield from _leaves(child) if child.streaming else ()


def _files(source: _Source) -> Span:
    context, start = source.context, Position(value=source.fresh)
    assert context.spec.files
    files = FileSet(context.spec.files, context.storage, obeys_spark_log=True)
    last = source.offset["logOffset"] if source.offset else -1
    logged = entries_of(source.spark.store, source.folder, last)
    _require_whole_log(source, last)
    keys = [_key_of(json.loads(line)["path"], files.store.url) for line in logged]
    listed = {entry.key: entry for entry in files.listing()}
    ends, marks = EndChecker(context, files.store), Marks(context.checkpoint, start)
    detector = ChangeDetector(context, files, marks, ends, source.fresh["since"])

    def mark_of(entry: FileStatus) -> Mark:
        """Spark reads a file once and whole, even if it seems unfinished."""
        found, birth = detector.unread(entry), files.store.birth(entry.key)
        if found and found.mark.version == entry.version:
            return found.mark
        return Mark(
            entry.key, entry.size, -1, entry.identity, birth, entry.version, size=entry.size
        )

    present = [listed[key] for key in keys if key in listed and listed[key].size]
    value = source.fresh | {
        "marks": map_concurrently(mark_of, present, is_remote=files.store.is_remote)
    }
    if any(key not in listed for key in keys):  # A rebuild must not go without them.
        value["forgottenBefore"] = len(present)
    return Span(start, Position(value=value))


def _require_whole_log(source: _Source, last: int) -> None:
    for number in range(last, -1, -1):
        if source.spark.store.stat(f"{source.folder}/{number}.compact"):
            return
        if not source.spark.store.stat(f"{source.folder}/{number}"):
            raise Refused(f"{source.folder}/{number}, a list of files that Spark read, is missing.")


def _key_of(uri: str, folder: str) -> str:
    """Spark spells some schemes differently, such as s3a."""
    path, root = unquote(uri).partition(":")[2].lstrip("/"), folder.rpartition("://")[2].strip("/")
    if uri.startswith("file:") and not path.startswith(f"{root}/"):
        parent, _, name = f"/{path}".rpartition("/")
        path, root = f"{Path(parent).resolve()}/{name}", str(Path(folder).resolve())
    if not path.startswith(f"{root}/"):
        raise Refused(f"Spark read {uri}, which is not in {folder}. {_OTHER_SOURCE}")
    return path.removeprefix(f"{root}/")


def _kafka(source: _Source) -> Span:
    known = source.fresh["ids"]

    def position(offsets: Json) -> Position:
        """A topic or a last partition that Spark has not seen is read from its beginning."""
        upcoming = {
            topic: [int(each.get(str(n), 0)) for n in range(max(map(int, each)) + 1)]
            for topic, each in offsets.items()
            if topic in known
        }
        ids = {topic: known[topic] for topic in upcoming}
        return Position(value=source.fresh | {"ids": ids, "next": upcoming})

    first = json.loads(source.first_note())
    end = source.offset or first
    if end and known.keys().isdisjoint(end):
        raise Refused(f"Spark read the topic {next(iter(end))}, and it does not. {_OTHER_SOURCE}")
    return Span(position(first), position(end))


def _rate(source: _Source) -> Span:
    line = source.fresh | {"since_ms": int(source.first_note())}
    end = line | {"next": (source.offset or 0) * line["rate"]}
    return Span(Position(value=line), Position(value=end))


def _delta(source: _Source) -> Span:
    offset, fresh = source.offset, source.fresh
    if offset is None:
        return Span(Position(value=fresh), Position(value=fresh))
    if offset["reservoirId"] != fresh["table"]:
        raise Refused(f"Spark read another Delta table. {_OTHER_SOURCE}")
    if offset["index"] != -1 or offset["isStartingVersion"]:
        raise Refused(
            f"Spark stopped inside version {offset['reservoirVersion']} of a Delta table. Run its "
            "query once with trigger(availableNow=True)."
        )
    version = offset["reservoirVersion"]
    end = fresh | {"version": version, "piece": 0, "in_snapshot": False}
    end["schema_version"] = before = max(0, version - 1)
    start = fresh | {"version": before, "schema_version": before} if fresh["in_snapshot"] else fresh
    return Span(Position(value=start), Position(value=end))


_CONVERTERS: dict[str, Callable[[_Source], Span]] = {
    "files": _files,
    "kafka": _kafka,
    "rate": _rate,
    "delta": _delta,
}
