"""RDDs of files. The driver lists them, and each partition reads one range of one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.connectors.files import compression, content
from tailrace.connectors.files.listing import FileSet
from tailrace.connectors.files.reader import read_range
from tailrace.datatypes import utf8
from tailrace.errors import BadInput, QueryError
from tailrace.formats.decoding import Chunk, Request
from tailrace.spark.dstream.rdd.lineage import Node, spread
from tailrace.spark.dstream.rdd.worker import RddWorker
from tailrace.spec.connectors.files import Files
from tailrace.storage import Storage, Store

_LARGEST_SPLIT_BYTES = 32 << 20


class Split(NamedTuple):
    storage: Storage
    url: str
    key: str
    size: int
    start: int
    end: int


Read = Callable[[Store, Split], Iterable[Any]]


def files_node(paths: Sequence[tuple[str, Storage]], read: Read, least: int | None) -> Node:
    """Files are split only if a least number of partitions is given."""
    files = []
    for path, storage in paths:
        (found := FileSet(Files(path=path), storage)).require_present()
        entries = sorted(found.entries(), key=lambda entry: entry.key)
        if not entries and found.is_pattern:
            raise QueryError(f"No file matches {path}. Correct the path.")
        files += [Split(storage, found.store.url, e.key, e.size, 0, e.size) for e in entries]
    goal = min(_LARGEST_SPLIT_BYTES, sum(file.size for file in files) // (least or 1) + 1)
    splits = [
        file._replace(start=start, end=min(start + step, file.size))
        for file in files
        for step in [goal if least and not compression.is_compressed(file.key) else file.size + 1]
        for start in range(0, max(1, file.size), step)
    ]
    return Node("steps", spread(len(splits)), steps=[partial(_read, read, splits)])


def opened(storage: Storage, url: str) -> Store:
    """On an executor."""
    return RddWorker.at_work.lasting(("store", url), lambda: storage.open(url))


def request_for(kind: dt.Type) -> Request:
    """As in Spark, bytes that are not UTF-8 become replacement characters."""
    return Request(fields=(dt.Field("value", kind),), permissive=True)


def checked(chunk: Chunk) -> pa.Table:
    if chunk.bad and chunk.table.column(0).null_count:
        raise BadInput(f"Cannot read {chunk.bad[0].place}: {chunk.bad[0].reason}.")
    return utf8.repaired(chunk.table) if chunk.bad else chunk.table


def values_of(table: pa.Table) -> list[Any]:
    return list(table.column(0).to_pylist())


def rows_of(table: pa.Table) -> Iterable[tuple[Any, ...]]:
    return zip(*(column.to_pylist() for column in table.columns), strict=True)


def lines(kind: dt.Type, store: Store, split: Split) -> Iterable[Any]:
    start, end = (
        at and content.next_line_start(store, split.key, at + 1, split.size)
        for at in (split.start, split.end)
    )
    if start >= end:
        return []
    name = "text" if kind == dt.STRING else "binary"
    chunks = read_range(store, split.key, range(start, end), name, request_for(kind))
    return chain.from_iterable(values_of(checked(chunk)) for chunk in chunks)


def whole(decode: Callable[[bytes], Any], store: Store, split: Split) -> Iterable[Any]:
    url = store.url if "://" in store.url else f"file:{store.url}"
    return [(f"{url}/{split.key}", decode(store.get(split.key)))]


def parsed(parse: Callable[[bytes], Iterable[Any]], store: Store, split: Split) -> Iterator[Any]:
    try:
        yield from parse(store.get(split.key))
    except ValueError as error:
        raise BadInput(f"Cannot read {store.url}/{split.key}: {error}.") from None


def records(length: int, data: bytes) -> list[bytes]:
    if len(data) % length:
        raise ValueError(f"its {len(data):,} bytes are not whole records of {length:,}")
    return [data[at : at + length] for at in range(0, len(data), length)]


def _read(read: Read, splits: Sequence[Split], index: int) -> Iterable[Any]:
    return read(opened(splits[index].storage, splits[index].url), splits[index])
