"""Records that begin with a registry's header: a zero byte and the id of their schema."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

HEADER_BYTES = 5
_HEADER_AND_JSON = r'(?s)^\x00.{4}\s*(\[\s*)?(\{\s*["}]|\]\s*$)'


def is_framed_json(records: pa.Array) -> pa.Array:
    return pc.match_substring_regex(records, _HEADER_AND_JSON)


def without_headers(records: pa.Array, is_framed: pa.Array | None = None) -> pa.Array:
    """By default, of those that are JSON."""
    is_framed = is_framed_json(records) if is_framed is None else is_framed
    return pc.if_else(is_framed, pc.binary_slice(records, HEADER_BYTES, 2**31), records)


def schema_id(head: bytes) -> int | None:
    is_header = len(head) >= HEADER_BYTES and not head[0]
    return int.from_bytes(head[:HEADER_BYTES]) if is_header else None


def by_value(values: pa.Array) -> Iterator[tuple[object, np.ndarray]]:
    """Each distinct value, null included, with its places."""
    if len(values) and pc.all(pc.equal(values, values[0]), skip_nulls=False).as_py():
        yield values[0].as_py(), np.arange(len(values))
        return
    coded = values.dictionary_encode(null_encoding="encode")
    order = np.argsort(codes := np.asarray(coded.indices), kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    yield from zip(coded.dictionary.to_pylist(), groups, strict=False)


def by_head(records: pa.Array, size: int) -> Iterator[tuple[bytes, np.ndarray]]:
    """The places of the records that begin with the same bytes."""
    for head, places in by_value(pc.binary_slice(records, 0, size)):
        yield head if isinstance(head, bytes) else b"", places
