"""Arrow tables to the bytes of an output file.

SQL has already put values in Spark's text forms: for JSON and text the table is one column of
finished lines, and for CSV every column is text.
"""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.datatypes import utf8
from tailrace.spec.connectors.formats import CsvOutput

_DICTIONARY_BYTES = 256 << 10
"""A larger dictionary is slow to build, and seldom makes the file smaller."""
# Numbers, phone numbers and @names also start with these signs, but call nothing.
_FORMULA = r"^(\s*(?:=|[+@-][^\pL]*\pL[\w.$]*[(|!]|[+@-].*[A-Za-z]\())"


def encode(
    table: pa.Table, format_name: str, options: CsvOutput, compression: str | None = None
) -> bytes:
    if format_name == "parquet":
        return parquet(table, compression or "snappy")
    if format_name == "text":
        table = utf8.unescaped(table)
    data = _csv(table, options) if format_name == "csv" else _lines(table.column(0).fill_null(""))
    return gzip.compress(data, compresslevel=6, mtime=0) if compression == "gzip" else data


def parquet(table: pa.Table, compression: str, *, store_schema: bool = True) -> bytes:
    """As in Spark, a decimal of up to 18 digits is stored as an integer."""
    import pyarrow.parquet as pq

    pq.write_table(
        utf8.unescaped(table),
        sink := pa.BufferOutputStream(),
        compression=compression,
        store_schema=store_schema,
        store_decimal_as_integer=True,
        dictionary_pagesize_limit=_DICTIONARY_BYTES,
    )
    return bytes(sink.getvalue())


def extension(format_name: str, compression: str | None) -> str:
    plain = "txt" if format_name == "text" else format_name
    return f"{plain}.gz" if compression == "gzip" and format_name != "parquet" else plain


def _csv(table: pa.Table, options: CsvOutput) -> bytes:
    if options.header:
        header = pa.table([[name] for name in table.column_names], schema=table.schema)
        table = pa.concat_tables([header, table])
    # A lone null must not leave a blank line, which readers skip.
    null = options.null_value or ('""' if table.num_columns == 1 else "")
    fields = (
        pa.chunked_array([_field(chunk, options) for chunk in column.chunks], pa.string())
        for column in table.columns
    )
    joining = {"null_handling": "replace", "null_replacement": null}
    return _lines(pc.binary_join_element_wise(*fields, options.separator, **joining))


def _field(texts: pa.Array, options: CsvOutput) -> pa.Array:
    """Patterns are slow, so a look at the bytes first shows whether any value needs them."""
    offsets = np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)
    if offsets[0] == offsets[-1]:
        return _quoted(texts, options)
    data = np.frombuffer(texts.buffers()[2], np.uint8)
    filled = np.flatnonzero(np.diff(offsets))
    firsts, lasts = data[offsets[filled]], data[offsets[filled + 1] - 1]
    may_be_spaced = min(firsts.min(), lasts.min()) <= ord(" ")
    if options.escape_formulas and (may_be_spaced or np.isin(firsts, list(b"=+@-")).any()):
        texts = pc.replace_substring_regex(texts, _FORMULA, r"'\1", max_replacements=1)
    content = data[offsets[0] : offsets[-1]].tobytes()
    is_plain = (
        pc.min(pc.binary_length(texts)).as_py()
        and not may_be_spaced
        and not any(sign.encode() in content for sign in f'\t\r\n",;{options.separator}')
        and options.separator != "'"  # An escaped formula starts with one.
    )
    return texts if is_plain else _quoted(texts, options)


def _quoted(texts: pa.Array, options: CsvOutput) -> pa.Array:
    escape, special = options.escape or '"', rf'",;\x{ord(options.separator):02x}'
    inside = texts if escape == '"' else pc.replace_substring(texts, escape, escape * 2)
    inside = pc.replace_substring(inside, '"', f'{escape}"')
    plain = rf"^[^\s{special}]([^\t\r\n{special}]*[^\s{special}])?$"
    quoted = pc.binary_join_element_wise('"', inside, '"', "")
    return pc.if_else(pc.match_substring_regex(texts, plain), texts, quoted)


def _lines(column: pa.ChunkedArray) -> bytes:
    parts = []
    for chunk in pc.binary_join_element_wise(column, "", "\n").chunks:
        size = pc.sum(pc.binary_length(chunk), min_count=0).as_py()
        parts.append(chunk.buffers()[2][:size])
    return b"".join(parts)
