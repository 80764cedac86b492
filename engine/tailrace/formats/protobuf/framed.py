"""Records whose header names their schema, and then their message in it by its indexes."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.formats.avro.schemas import InvalidSchema
from tailrace.formats.by_column import bytes_of
from tailrace.formats.decoding import Decoded, DecodedPart, Request, assembled
from tailrace.formats.framing import HEADER_BYTES, by_head, schema_id
from tailrace.formats.json.tokens import token_for
from tailrace.formats.pieces import zigzag_varints
from tailrace.formats.protobuf.columns import Reader
from tailrace.formats.protobuf.descriptors import (
    TRUE_TO_VALUES,
    Descriptor,
    FieldDescriptor,
    field_named,
)
from tailrace.formats.protobuf.sources import messages_in

_MOST_HEAD_BYTES = 128


class ProtobufFormat:
    def __init__(
        self, request: Request, files: Callable[[int], Any], versions: Callable[[], Iterable[Any]]
    ) -> None:
        """`files` gives an id's descriptor, or raises InvalidSchema. `versions` gives those of the
        subject, the newest first."""
        self._request, self._files, self._versions = request, files, versions
        self._reader = lru_cache(1024)(self._new_reader)

    def decode_column(self, records: pa.Array) -> Decoded:
        data, ends = bytes_of(records)
        parts, problems, ends = [], dict[int, str](), ends.astype(np.int64)
        for head, places in _by_whole_head(records, np.arange(len(records)), HEADER_BYTES + 1):
            try:
                reader = self._reader(head)
            except InvalidSchema as error:  # It is not remembered, as the registry may be behind.
                problems |= dict.fromkeys(places.tolist(), str(error))
                continue
            tokens: Any = token_for(ends[places] + len(head), ends[places + 1], 1)
            columns, own = reader.read(data, tokens)
            is_bad = np.zeros(len(places), bool)
            is_bad[list(own)] = True
            parts.append(DecodedPart(places, columns).without(is_bad))
            problems |= {int(places[row]): reason for row, reason in own.items()}
        return assembled(self._request, records, parts, problems)

    def _new_reader(self, head: bytes) -> Reader:
        if (number := schema_id(head)) is None or (path := _indexes(head)) is None:
            raise InvalidSchema(
                "it does not begin with the id of a Protobuf schema and the index of a message"
            )
        try:
            if (message := dict(messages_in(self._files(number))).get(path)) is None:
                raise InvalidSchema(f"has no message with the indexes {list(path)}")
            return Reader(message, self._request.fields, TRUE_TO_VALUES, self._field)
        except InvalidSchema as error:
            raise InvalidSchema(f"its schema, with id {number}, {error}") from None

    def _field(self, message: Descriptor, name: str) -> FieldDescriptor | None:
        """A field that another version has renamed still has its number."""
        if own := field_named(message, name):
            return own
        for file in self._versions():
            for _, other in messages_in(file):
                if other.full_name == message.full_name and (found := field_named(other, name)):
                    own = message.fields_by_number.get(found.number)
                    is_renamed = own and own.name not in other.fields_by_name
                    return own if is_renamed else None
        return None


def header(number: int, indexes: tuple[int, ...]) -> bytes:
    """The first message, which most records have, gets one zero byte."""
    counted = [0] if indexes == (0,) else [len(indexes), *indexes]
    return number.to_bytes(HEADER_BYTES) + b"".join(zigzag_varints(np.array(counted)).to_pylist())


def _by_whole_head(
    records: pa.Array, places: np.ndarray, size: int
) -> Iterator[tuple[bytes, np.ndarray]]:
    for head, own in by_head(records, size):
        may_go_on = len(head) == size < _MOST_HEAD_BYTES and schema_id(head) is not None
        if may_go_on and _indexes(head) is None:
            yield from _by_whole_head(records.take(own), places[own], size + 1)
        else:
            yield head, places[own]


def _indexes(head: bytes) -> tuple[int, ...] | None:
    """None if there is more to the header."""
    numbers, number, shift = [], 0, 0
    for byte in head[HEADER_BYTES:]:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(number >> 1 ^ -(number & 1))
            number = shift = 0
    if not numbers or len(numbers) != numbers[0] + 1:
        return None
    return tuple(numbers[1:]) or (0,)
