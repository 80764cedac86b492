"""Decoding the records that the driver has logged."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.checkpoint.blobs import read_blob
from tailrace.checkpoint.records import Blob, Json
from tailrace.connectors.kinesis.aggregation import unpacked
from tailrace.connectors.kinesis.columns import as_table
from tailrace.connectors.protocols.sources import ReaderContext
from tailrace.connectors.record_tables import TableDecoder
from tailrace.formats.decoding import Chunk
from tailrace.state.rows import from_bytes


class KinesisReader:
    def __init__(self, context: ReaderContext) -> None:
        self._checkpoint = context.storage.open(context.checkpoint)
        self._decoder = TableDecoder(context)

    def read(self, share: Json) -> Iterator[Chunk]:
        if share["gaps"]:
            yield Chunk(self._decode("", as_table("", []), []).table, skipped=share["gaps"])
        for block in share["blocks"]:
            records, start = from_bytes(read_blob(self._checkpoint, Blob(**block))), 0
            for run in pc.value_counts(records["shard_id"]).to_pylist():
                own = records.slice(start, run["counts"])
                yield self._decode(run["values"], own, share["resent"])
                start += run["counts"]

    def close(self) -> None:
        pass

    def _decode(self, shard: str, packed: pa.Table, resent: list[Json]) -> Chunk:
        records = unpacked(packed)
        if dropped := {(r["record"], n) for r in resent if r["shard"] == shard for n in r["parts"]}:
            numbers = (records[f"{each}sequence_number"].to_pylist() for each in ("", "sub_"))
            records = records.filter([each not in dropped for each in zip(*numbers, strict=True)])

        def place(index: int) -> str:
            number, part = records["sequence_number"][index], records["sub_sequence_number"][index]
            return f"{shard}, sequence number {number}, subsequence {part}"

        return self._decoder.decode(records, place, shard)
