"""Bad records, with all that is needed to find, fix and replay them."""

import base64
import json
from collections.abc import Sequence

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.connectors.kafka.columns import HEADERS
from tailrace.datatypes import Field, arrow_schema
from tailrace.formats.decoding import BadRecord
from tailrace.spec.sinks import Sink

JSON_LINES = (Field("line", dt.STRING),)
_MESSAGES = (Field("value", dt.BINARY), HEADERS)


def dead_letter_columns(sink: Sink) -> tuple[Field, ...]:
    return _MESSAGES if sink.kind == "kafka" else JSON_LINES


def dead_letters(sink: Sink, source: str, records: Sequence[BadRecord]) -> pa.Table:
    notes = [{"source": source, "position": r.place, "reason": r.reason} for r in records]
    if sink.kind == "kafka":
        headers = [[(k, v.encode(errors="replace")) for k, v in note.items()] for note in notes]
        return pa.table([[r.raw for r in records], headers], schema=arrow_schema(_MESSAGES))
    lines = [json.dumps(note | _content(r.raw)) for note, r in zip(notes, records, strict=True)]
    return pa.table([lines], schema=arrow_schema(JSON_LINES))


def _content(raw: bytes) -> dict[str, str]:
    try:
        return {"record": raw.decode()}
    except UnicodeDecodeError:
        return {"recordBase64": base64.b64encode(raw).decode()}
