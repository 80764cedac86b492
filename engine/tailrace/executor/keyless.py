"""Rows that lack their source's primary key. They would replace each other, so they are bad."""

import json
from dataclasses import replace
from functools import reduce

import pyarrow.compute as pc

from tailrace.dataflow.graph import StreamInput
from tailrace.datatypes.changes import TRUNCATED
from tailrace.formats.decoding import BadRecord, Chunk


def without_keyless(source: StreamInput, chunk: Chunk) -> Chunk:
    spec, names = source.spec, [f.name for f in (*source.request.fields, *source.metadata)]
    places = {name.lower(): n for n, name in enumerate(names)}
    keys = [name.lower() for name in spec.primary_key]
    is_decoded = set(keys) <= places.keys() - {name.lower() for name in spec.computed}
    # A truncate has no key either, and the sources that give them check their own keys.
    if not (keys and is_decoded) or source.request.permissive or TRUNCATED.name in places:
        return chunk
    columns = [chunk.table.column(places[name]) for name in keys]
    if not all(column.null_count for column in columns):
        return chunk
    is_keyless = reduce(pc.and_, (column.is_null() for column in columns))
    rows = zip(
        *(column.to_pylist() for column in chunk.table.filter(is_keyless).columns), strict=True
    )
    reason = f"it has no value for the primary key {', '.join(spec.primary_key)}"
    texts = (json.dumps(dict(zip(names, row, strict=True)), default=str) for row in rows)
    bad = [BadRecord(chunk.partition or spec.name, text.encode(), reason) for text in texts]
    return replace(chunk, table=chunk.table.filter(pc.invert(is_keyless)), bad=[*chunk.bad, *bad])
