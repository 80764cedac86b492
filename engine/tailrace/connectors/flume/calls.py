"""Flume's calls in Avro RPC. They are decoded here, so that limits apply before memory is spent."""

import hashlib
import json
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.connectors.flume.frames import BadRequest
from tailrace.datatypes import Field, arrow_schema

HEADERS = Field("headers", dt.map_of(dt.STRING, dt.STRING))
MAX_ITEMS = 1_000_000
_MAX_PROTOCOL_BYTES = 64 << 10
_EVENTS = arrow_schema([Field("value", dt.BINARY), HEADERS])
_EVENT_FIELDS = [("headers", {"type": "map", "values": "string"}), ("body", "bytes")]
_NAME = {"protocol": "AvroSourceProtocol", "namespace": "org.apache.flume.source.avro"}
_PROTOCOL = json.dumps(
    {
        **_NAME,
        "types": [
            {"type": "enum", "name": "Status", "symbols": ["OK", "FAILED", "UNKNOWN"]},
            {
                "type": "record",
                "name": "AvroFlumeEvent",
                "fields": [{"name": name, "type": kind} for name, kind in _EVENT_FIELDS],
            },
        ],
        "messages": {
            message: {"request": [{"name": name, "type": kind}], "response": "Status"}
            for message, name, kind in [
                ("append", "event", "AvroFlumeEvent"),
                ("appendBatch", "events", {"type": "array", "items": "AvroFlumeEvent"}),
            ]
        },
    }
).encode()
_HASH = hashlib.md5(_PROTOCOL, usedforsecurity=False).digest()
# Avro writes a small number n, such as an enum's symbol or a union's branch, as the byte 2n.
_BOTH, _CLIENT, _NONE = b"\0", b"\2", b"\4"
_OK, _FAILED = b"\0", b"\2"
_NULL, _PRESENT, _NO_METADATA, _NO_ERROR = b"\0", b"\2", b"\0", b"\0"
_MALFORMED = "sent a malformed Avro request"


class _Decoder:
    def __init__(self, data: bytearray) -> None:
        self._data, self._at, self._items = data, 0, 0

    def long(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self._data[self._at]
            self._at += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return (value >> 1) ^ -(value & 1)
        raise BadRequest(_MALFORMED)

    def fixed(self, size: int) -> bytearray:
        start, self._at = self._at, self._at + size
        if not start <= self._at <= len(self._data):
            raise BadRequest(_MALFORMED)
        return self._data[start : self._at]

    def sized(self) -> bytearray:
        return self.fixed(self.long())

    def text(self) -> str:
        return self.sized().decode(errors="replace")

    def items(self) -> Iterator[int]:
        """Yields before each item of an array or map."""
        while count := self.long():
            if count < 0:
                self.long()  # The block's size in bytes.
            self._items += abs(count)
            if self._items > MAX_ITEMS:
                raise BadRequest(
                    f"sent a batch of over {MAX_ITEMS:,} events and headers. Lower the sink's "
                    "batch-size"
                )
            yield from range(abs(count))

    def mapping(self) -> dict[str, str]:
        return {self.text(): self.text() for _ in self.items()}

    def require_end(self) -> None:
        if self._at != len(self._data):
            raise BadRequest(_MALFORMED)


class RpcSession:
    """Answers one connection's calls. `log` returns whether the events may be acknowledged."""

    def __init__(self, log: Callable[[pa.Table], bool]) -> None:
        self._log, self._has_shaken_hands = log, False

    def answer(self, request: bytearray) -> bytes:
        decoder = _Decoder(request)
        try:
            handshake = b"" if self._has_shaken_hands else self._handshake(decoder)
            events = _events(decoder) if self._has_shaken_hands else None
        except IndexError:
            raise BadRequest(_MALFORMED) from None
        if events is None:
            return handshake
        return handshake + _NO_METADATA + _NO_ERROR + (_OK if self._log(events) else _FAILED)

    def _handshake(self, decoder: _Decoder) -> bytes:
        """A client that leaves its protocol out is asked for it, and then repeats its call."""
        decoder.fixed(len(_HASH))
        protocol = decoder.sized() if decoder.long() else None
        knows_ours = decoder.fixed(len(_HASH)) == _HASH
        if decoder.long():
            decoder.mapping()
        if protocol is not None:
            if len(protocol) > _MAX_PROTOCOL_BYTES or not _is_flumes(protocol):
                raise BadRequest("speaks another Avro protocol than Flume's AvroSourceProtocol")
            self._has_shaken_hands = True
            if knows_ours:
                return _BOTH + _NULL * 3
        size = 2 * len(_PROTOCOL)
        ours = bytes([size & 0x7F | 0x80, size >> 7]) + _PROTOCOL
        return (_NONE if protocol is None else _CLIENT) + _PRESENT + ours + _PRESENT + _HASH + _NULL


def _is_flumes(text: bytearray) -> bool:
    try:
        protocol: Any = json.loads(text)
        [event] = (each for each in protocol["types"] if each["name"].endswith("AvroFlumeEvent"))
        fields = [field["name"] for field in event["fields"]]
        return protocol["protocol"] == _NAME["protocol"] and fields == list(dict(_EVENT_FIELDS))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return False


def _events(decoder: _Decoder) -> pa.Table | None:
    """None for a call that is only a handshake."""
    decoder.mapping()
    if not (message := decoder.text()):
        return None
    if message not in ("append", "appendBatch"):
        raise BadRequest("made a call that is neither append nor appendBatch")
    headers, bodies = [], []
    for _ in decoder.items() if message == "appendBatch" else [0]:
        headers.append(decoder.mapping())
        bodies.append(decoder.sized())
    decoder.require_end()
    return pa.table([bodies, headers], schema=_EVENTS)
