"""A sample's format, its options and its columns."""

import codecs
import io
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.authoring.init.samples import Sample
from tailrace.datatypes import Field, Type
from tailrace.errors import QueryError
from tailrace.formats import datetimes, lines
from tailrace.formats.csv_header import HEAD_BYTES
from tailrace.formats.decoding import BadRecord, Request
from tailrace.formats.inference.csv import CsvInference, first_rows
from tailrace.formats.json import exact, multiline
from tailrace.spec.connectors.formats import CsvInput
from tailrace.spec.inputs import Source

_LINES = 200


@dataclass(frozen=True)
class SampleSchema:
    settings: dict[str, Any]
    """The source's `format` and `csv`."""
    fields: tuple[Field, ...]
    rows: pa.Table
    bad: list[BadRecord]


def layout_of(sample: Sample, source: Source, header: bool | None) -> SampleSchema:
    name = sample.format_name or _by_content(sample.head, is_message=source.kind == "kafka")
    settings: dict[str, Any] = {"format": name}
    if name == "csv" and (options := _csv_options(sample.head, header)):
        settings["csv"] = options
    source = source.model_copy(update={"format": name, "csv": CsvInput(**settings.get("csv", {}))})

    def read(fields: tuple[Field, ...]) -> SampleSchema:
        request = Request(fields=fields, schema=fields, csv=source.csv)
        chunks = list(sample.chunks(source, request))
        rows = pa.concat_tables([request.empty(), *(chunk.table for chunk in chunks)])
        bad = [record for chunk in chunks for record in chunk.bad]
        if not rows.num_rows:
            reason = f" The first is at {bad[0].place}: {bad[0].reason}." if bad else ""
            raise QueryError(f"The sample has no record that can be read as {name}.{reason}")
        return SampleSchema(settings, fields, rows, bad)

    if name in ("text", "binary"):
        return read((Field("value", dt.STRING if name == "text" else dt.BINARY),))
    fields = sample.fields(source)
    if name not in ("json", "csv"):
        return read(fields)
    texts = read(tuple(Field(field.name, dt.STRING) for field in fields)).rows.columns
    pairs = zip(fields, texts, strict=True)
    return read(tuple(Field(f.name, _to_keep(f.type, text.combine_chunks())) for f, text in pairs))


def _to_keep(inferred: Type, texts: pa.Array) -> Type:
    """Loosens an inferred type, so that it also fits data that the sample does not show."""
    if inferred.is_numeric and pc.any(pc.match_substring_regex(texts, r"^0\d+$")).as_py():
        return dt.STRING  # Keeps leading zeros, as in postcodes.
    texts = texts.drop_null()
    if inferred == dt.STRING and len(texts) and datetimes.all_match(texts, r".*\d:\d\d.*"):
        return (
            inferred if Request(fields=()).times(texts, dt.TIMESTAMP).null_count else dt.TIMESTAMP
        )
    return dt.BIGINT if inferred == dt.INT else inferred


def _by_content(head: bytes, *, is_message: bool) -> str:
    if head.startswith(b"PAR1") and not is_message:
        return "parquet"
    first = [line for line in head.removeprefix(codecs.BOM_UTF8).splitlines() if line.strip()]
    if not first:
        raise QueryError("The sample has no data, only blank lines.")
    first = first[:_LINES] if len(head) < HEAD_BYTES else first[:-1][:_LINES] or first
    if 2 * sum(b"\0" in line or not lines.is_utf8(line) for line in first) > len(first):
        if is_message:
            return "binary"
        raise QueryError("The sample is not JSON, CSV, Parquet or text in UTF-8.")
    objects = sum(not exact.parse_record(line)[1] for line in first)
    if 2 * objects > len(first) or multiline.spans_lines(io.BytesIO(head)):
        return "json"
    rows = first_rows(b"\n".join(first), CsvInput())
    widths = {len(row.fields) for row in rows}
    if len(widths) != 1 or widths == {1}:
        return "text"
    # Each line of a log may have a comma too, so that alone does not mean CSV.
    has_names = not is_message and all(name.strip().isidentifier() for name in rows[0].fields)
    return "csv" if has_names or (len(rows) > 1 and min(widths) > 2) else "text"


def _csv_options(head: bytes, header: bool | None) -> dict[str, Any]:
    rows = first_rows(head, CsvInput())
    separator = rows[0].splitter.separator if rows else ","
    options: dict[str, Any] = {} if separator == "," else {"separator": separator}
    if header is None:
        header = _has_header(head[: rows[-1].end], separator) if rows else True
    return options if header else options | {"header": False}


def _has_header(head: bytes, separator: str) -> bool:
    """A file has no header if its first row has the same types as the rows below it."""

    def fields(header: bool) -> list[Field]:
        options = {"separator": separator, "header": header, "byPosition": True}
        inference = CsvInference(Request(fields=(), csv=CsvInput.model_validate(options)))
        inference.add(io.BytesIO(head), "the sample", 2 * len(head))
        return inference.fields()

    pairs = enumerate(zip(fields(True), fields(False), strict=True))
    named = [(below.type, every.type) for n, (below, every) in pairs if below.name != f"_c{n}"]
    typed = [every for below, every in named if (below, every) != (dt.STRING, dt.STRING)]
    return not typed or dt.STRING in typed
