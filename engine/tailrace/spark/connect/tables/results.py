"""The small frames that statements give back."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.spark.connect import types
from tailrace.spark.connect.protocol import Message, pb
from tailrace.state.rows import to_bytes


def local_relation(schema: str, rows: Iterable[Sequence[Any]]) -> Message:
    layout = dt.arrow_schema(types.from_text(schema).fields)
    table = pa.Table.from_pylist([dict(zip(layout.names, r, strict=True)) for r in rows], layout)
    return pb.Relation(local_relation={"data": to_bytes(table), "schema": schema})


def arrow_relation(rows: pa.Table) -> Message:
    if not rows.num_columns:
        return no_result()
    return pb.Relation(local_relation={"data": to_bytes(rows)})


def counts_relation(counts: Mapping[str, int]) -> Message:
    if not counts:
        return no_result()
    return local_relation(", ".join(f"{name} bigint" for name in counts), [list(counts.values())])


def no_result() -> Message:
    return pb.Relation(limit={"input": {"project": {}}, "limit": 0})
