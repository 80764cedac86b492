"""Decoders for one part of messages, their values or their keys, with each topic's subject."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.kafka.registry import Registry
from tailrace.connectors.kafka.schemas import KINDS, avro_texts_by_id, protobuf_file
from tailrace.formats import record_format
from tailrace.formats.avro.schemas import AvroType, InvalidSchema
from tailrace.formats.decoding import Decoded, Reject, Request
from tailrace.formats.framing import is_framed_json, without_headers

_FRAMED = (
    "it begins with a zero byte, as a schema registry's header does. Set format to avro or "
    "protobuf, and kafka.schemaRegistry"
)
Decoder = Callable[[pa.Array], Decoded]
"""It takes no null."""


def part_decoder(
    format_name: str,
    request: Request,
    registry: Registry | None,
    subject: str,
    reader: AvroType | None = None,
) -> Decoder:
    if format_name in ("json", "csv"):
        return _TextRecords(format_name, request).decode
    if not (registry and format_name in KINDS):
        return record_format(format_name, request).decode_column
    if format_name == "avro":
        from tailrace.formats.avro.decoder import AvroFormat

        return AvroFormat(request, avro_texts_by_id(registry, subject), reader).decode_column
    from tailrace.formats.protobuf.framed import ProtobufFormat

    def file(number: int) -> Any:
        return protobuf_file(registry.by_id(number, subject))

    registered = cache(lambda: list(registry.versions(subject)))

    def versions() -> Iterator[Any]:
        for each in registered():
            with suppress(InvalidSchema):
                yield protobuf_file(each)

    return ProtobufFormat(request, file, versions).decode_column


class _TextRecords:
    """JSON from a registry's serializer is read without the registry."""

    def __init__(self, format_name: str, request: Request) -> None:
        self._is_json, self._has_headers = format_name == "json", False
        self._decode = record_format(format_name, request).decode_column

    def decode(self, records: pa.Array) -> Decoded:
        decoded = self._decode(without_headers(records) if self._has_headers else records)
        if not decoded.rejects:
            return decoded
        rejected = records.take([each.index for each in decoded.rejects])
        if not pc.starts_with(rejected, "\0").true_count:
            return decoded
        is_json = is_framed_json(rejected)
        if self._is_json and not self._has_headers and is_json.true_count:
            self._has_headers = True  # Until now, looking for them would only have cost time.
            return self.decode(records)
        rejects = list(map(_explained, decoded.rejects, rejected.to_pylist(), is_json.to_pylist()))
        return replace(decoded, rejects=rejects)


def _explained(reject: Reject, value: bytes, is_json: bool) -> Reject:
    if value[:1] != b"\0":
        return reject
    return Reject(reject.index, value, reject.reason if is_json else _FRAMED)
