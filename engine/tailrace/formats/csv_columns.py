"""Splits a column of CSV records into columns of text, as `Tokenizer` splits each record."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.by_column import bytes_of, filled_in
from tailrace.formats.csv_tokenizer import Tokenizer
from tailrace.formats.json.spans import gathered
from tailrace.formats.json.split_kernels import is_repeated
from tailrace.formats.json.tokens import (
    FRACTION,
    INVALID,
    KIND,
    MAX_BYTES,
    WHOLE,
    end_of,
    peek,
    token_for,
)
from tailrace.native import is_worth_compiling, kernel
from tailrace.native.primitives import WIDTH, Bytes, Longs, equal, first, window

# Tokens of these two kinds are gathered as they are written.
_AS_WRITTEN, _WITH_ESCAPES = WHOLE, FRACTION
_FEW_RECORDS = 8


def split(
    tokenizer: Tokenizer, records: pa.Array, positions: Sequence[int]
) -> tuple[list[pa.Array], np.ndarray]:
    """A column for each position, and each record's count of fields. No record may be null, and no
    position may repeat."""
    if not _is_for_the_kernel(tokenizer, records):
        return _split_each(tokenizer, records, positions)
    (data, ends), counts = bytes_of(records), np.empty(len(records), np.int64)
    columns = np.full(max(positions, default=0) + 1, -1)
    columns[list(positions)] = range(len(positions))
    fields = np.zeros((len(positions), len(records)), np.int64)
    # The byte FF stands for no sign, as UTF-8 lacks it.
    quote, escape = (ord(sign or "\xff") for sign in (tokenizer.quote, tokenizer.escape))
    signs = np.frombuffer(tokenizer.separator.encode(), np.uint8), quote, escape
    rules = tokenizer.trims_leading, tokenizer.trims_trailing, tokenizer.like_spark
    _split_records(data, ends.astype(np.int64), *signs, *rules, columns, fields, counts)
    if not (tokenizer.multi_line and tokenizer.like_spark) and data.min(initial=32) <= ord("\r"):
        breaks = np.flatnonzero((data == ord("\n")) | (data == ord("\r")))
        counts[np.searchsorted(ends, breaks, "right") - 1] = INVALID
    texts = [_unescaped(tokenizer, gathered(data, each), each) for each in fields]
    if not (odd := counts == INVALID).any():
        return texts, counts
    exact, counts[odd] = _split_each(tokenizer, records.filter(odd), positions)
    places = np.where(odd, len(odd) + np.cumsum(odd) - 1, np.arange(len(odd)))
    return [pa.concat_arrays(pair).take(places) for pair in zip(texts, exact, strict=True)], counts


def _is_for_the_kernel(tokenizer: Tokenizer, records: pa.Array) -> bool:
    signs = tokenizer.quote + tokenizer.escape
    if (
        not signs.isascii()
        or min(signs, default="!") <= " "
        or set(signs) & set(tokenizer.separator)
    ):
        return False
    fits = len(records) > _FEW_RECORDS and records.nbytes <= MAX_BYTES
    return is_worth_compiling(_split_records, records.nbytes) and fits


def _split_each(
    tokenizer: Tokenizer, records: pa.Array, positions: Sequence[int]
) -> tuple[list[pa.Array], np.ndarray]:
    rows = list(map(tokenizer.fields, records.to_pylist()))
    columns = ([row[n] if n < len(row) else None for row in rows] for n in positions)
    return [pa.array(each, pa.string()) for each in columns], np.array([*map(len, rows)], int)


def _unescaped(tokenizer: Tokenizer, texts: pa.Array, tokens: np.ndarray) -> pa.Array:
    quote, escape = tokenizer.signs
    pair = f"{escape}([{quote}{escape}])"
    return filled_in(
        texts,
        tokens & KIND == _WITH_ESCAPES,
        lambda rows: pc.replace_substring_regex(texts.take(rows), pair, r"\1"),
    )


@kernel
def _split_records(
    data: Bytes,
    ends: Longs,
    separator: Bytes,
    quote: int,
    escape: int,
    trims_leading: int,
    trims_trailing: int,
    like_spark: int,
    columns: Longs,
    fields: Longs,
    counts: Longs,
) -> int:
    """`columns` has each position's row in `fields`. A stray quote makes the count invalid."""
    for row in range(len(counts)):
        at, end, count = ends[row], ends[row + 1], 0
        while at <= end:
            stop = _next_separator(data, at, end, separator)
            text = at
            while (trims_leading or not like_spark) and text < stop and data[text] <= 32:
                text += 1
            if not like_spark and text > at and peek(data, text, stop) == quote:
                count = INVALID  # Spaces may pad a quoted field.
                break
            at = text if trims_leading else at
            if peek(data, at, stop) == quote:
                field = _quoted(data, at + 1, end, quote, escape)
                at = end_of(field) + 1
                stop = _next_separator(data, at, end, separator) if field != INVALID else end
                if field == INVALID or stop != at:
                    count = INVALID
                    break
            else:
                last = stop
                while trims_trailing and last > at and data[last - 1] <= 32:
                    last -= 1
                field = token_for(at, last, _AS_WRITTEN) if last > at else 0
            if count < len(columns) and columns[count] >= 0:
                fields[columns[count] * len(counts) + row] = field
            at, count = stop + len(separator), count + 1
        counts[row] = count
    return 0


def _next_separator(data: Bytes, at: int, end: int, separator: Bytes) -> int:
    size = len(separator)
    while at + size <= end:
        run = first(equal(window(data, at), separator[0]) | 1 << WIDTH)
        at += run
        if run < WIDTH:
            if at + size <= end and (size == 1 or is_repeated(data, at, separator, 0, size)):
                return at
            at += 1
    return end


def _quoted(data: Bytes, start: int, end: int, quote: int, escape: int) -> int:
    """A token for the text up to the closing quote."""
    at, kind = start, _AS_WRITTEN
    while at < end:
        content = window(data, at)
        run = first(equal(content, quote) | equal(content, escape) | 1 << WIDTH)
        at += run
        if run < WIDTH and at < end:
            if data[at] == escape and at + 1 < end and _is_either(data[at + 1], quote, escape):
                at, kind = at + 1, _WITH_ESCAPES
            elif data[at] == quote:
                return token_for(start, at, kind)
            at += 1
    return INVALID


def _is_either(letter: int, one: int, other: int) -> bool:
    return (letter == one) | (letter == other)
