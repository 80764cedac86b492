"""Topics as a static table: their committed messages between two sets of offsets."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.checkpoint.records import Json
from tailrace.connectors.kafka.columns import COLUMNS, HEADERS
from tailrace.connectors.kafka.reader import KafkaReader
from tailrace.connectors.kafka.schemas import find_schema, require_key_column
from tailrace.connectors.kafka.security import connect
from tailrace.connectors.kafka.sizes import RecordSizes
from tailrace.connectors.kafka.starting_offsets import ending_offsets, starting_offsets
from tailrace.connectors.kafka.subscription import Subscription
from tailrace.connectors.kafka.topics import OffsetRange
from tailrace.connectors.protocols.sources import ReaderContext
from tailrace.connectors.protocols.tables import MAX_TABLE_BYTES, TableVersion, require_table_size
from tailrace.connectors.ranges import even_shares
from tailrace.datatypes import Field
from tailrace.datatypes.ddl import as_ddl
from tailrace.errors import BadInput, QueryError
from tailrace.formats.decoding import Request
from tailrace.spec import inputs
from tailrace.spec.connectors.kafka import KafkaTable
from tailrace.storage import Storage

_KEY, *_OTHERS = (each for each in COLUMNS if each != HEADERS)
_VALUE = Field("value", dt.BINARY)
_WHOLE_MESSAGES = as_ddl([_KEY, _VALUE, *_OTHERS, HEADERS])


def find_table_schema(spec: inputs.Input, storage: Storage) -> str:
    if spec.format_name != "text":
        return find_schema(spec, storage)
    return "value STRING" if spec.format else _WHOLE_MESSAGES


@dataclass(frozen=True)
class _Split:
    spec: inputs.Table
    storage: Storage
    request: Request
    share: Json
    size_bytes: int

    def read(self) -> Iterator[pa.Table]:
        spec: Any = self.spec
        request, metadata = self.request, tuple[Field, ...]()
        if is_whole := spec.format is None and spec.columns == _WHOLE_MESSAGES:
            spec = spec.model_copy(update={"format": "binary"})
            metadata = tuple(each for each in request.fields if each.name != _VALUE.name)
            request = replace(request, fields=tuple({*request.fields} - {*metadata}), wanted=())
        context = ReaderContext(
            spec=spec, request=request, metadata=metadata, storage=self.storage, checkpoint=""
        )
        with closing(KafkaReader(context)) as reader:
            for chunk in reader.read(self.share):
                if chunk.bad and spec.on_bad_record == "fail":
                    raise BadInput(
                        f"{chunk.bad[0].place}: {chunk.bad[0].reason}. Correct the schema, or set "
                        "the table's onBadRecord to drop or permissive."
                    )
                rows = chunk.table
                if is_whole:
                    columns = [rows[field.name] for field in self.request.fields]
                    rows = self.request.table(columns, len(rows))
                yield rows


def split_table(spec: inputs.Table, storage: Storage, request: Request, size: int) -> list[_Split]:
    options = spec.options_as(KafkaTable)
    require_key_column(spec)
    brokers = connect(spec.name, options, storage)
    subscription = Subscription(options, brokers)
    places = subscription.places(subscription.required())
    starts = starting_offsets(options, brokers, places, lambda _: None)
    ends = ending_offsets(options, brokers, places)
    ranges = [OffsetRange(*place, starts[place], ends[place]) for place in places]
    if (odd := next((r for r in ranges if r.length < 0), None)) and options.fail_on_data_loss:
        raise QueryError(
            f"Reading topic {odd.topic}, partition {odd.partition}, would begin at offset "
            f"{odd.start} and end at {odd.end}, which is before that. Correct the range."
        )
    if not (ranges := [each for each in ranges if each.length > 0]):
        return []
    lengths = [each.length for each in ranges]
    with closing(RecordSizes(brokers)) as sizes:
        in_split = sizes.fitting(ranges, sum(lengths), size)
    splits = []
    for share in even_shares(lengths, -(-sum(lengths) // in_split), 1):
        # A reader takes a share's partitions in any order, and a split must always give the same.
        for n, low, high in share:
            topic, partition, start, _ = ranges[n]
            read = {"read": [[topic, partition, start + low, start + high]]}
            splits.append(_Split(spec, storage, request, read, (high - low) * sizes.mean_bytes))
    return splits


def read_table(
    spec: inputs.Table, storage: Storage, request: Request, known: TableVersion | None
) -> TableVersion:
    splits = split_table(spec, storage, request, MAX_TABLE_BYTES)
    fingerprint = str([each.share for each in splits])
    if known and known.fingerprint == fingerprint:
        return known
    parts, size = [request.empty()], 0
    for rows in (rows for each in splits for rows in each.read()):
        require_table_size(size := size + rows.nbytes)
        parts.append(rows)
    return TableVersion(pa.concat_tables(parts), fingerprint)
