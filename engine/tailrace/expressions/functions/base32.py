"""to_base32 and from_base32."""

import numpy as np
import pyarrow as pa

from tailrace.datatypes import BINARY, STRING
from tailrace.expressions.coercion import coerce
from tailrace.expressions.functions.binary import bytes_of, column_of, spans
from tailrace.expressions.functions.registry import function
from tailrace.expressions.tree import Expr, in_python
from tailrace.native import kernel, run_loop
from tailrace.native.primitives import Bytes, Longs

_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"
_SKIPPED = 0xFF
_DIGITS = np.frombuffer(_ALPHABET, np.uint8)
_VALUES = np.array([_ALPHABET.find(bytes([n]).upper()) & _SKIPPED for n in range(256)], np.uint8)
_COST_OF_A_BYTE = 20


@function("to_base32")
def to_base32(value: Expr) -> Expr:
    return in_python(STRING, _converted, bytes_of(value), given=(True,))


@function("from_base32")
def from_base32(text: Expr) -> Expr:
    return in_python(BINARY, _converted, coerce(text, STRING), given=(False,))


def _converted(encodes: bool, column: pa.Array) -> pa.Array:
    loop, table, kind = (_encode, _DIGITS, STRING) if encodes else (_decode, _VALUES, BINARY)
    data, ends = spans(column)
    out, out_ends = np.empty(2 * len(data) + 8 * len(column), np.uint8), np.zeros_like(ends)
    size = run_loop(loop, _COST_OF_A_BYTE * len(data), data, ends, table, out, out_ends)
    return column_of(kind.arrow(), out[:size], out_ends, column)


@kernel
def _encode(data: Bytes, ends: Longs, digits: Bytes, out: Bytes, out_ends: Longs) -> int:
    size = 0
    for row in range(len(ends) - 1):
        at, word, bits = ends[row], 0, 0
        while at < ends[row + 1] or bits > 0:
            if bits < 5:
                has_more = at < ends[row + 1]
                word = word << 8 & 0xFFFF | (data[at] if has_more else 0)
                out[size] = digits[word >> bits + 3 & 31]
                at, bits = at + has_more, bits + 3 if has_more else 0
            else:
                out[size], bits = digits[word >> bits - 5 & 31], bits - 5
            size += 1
        while size & 7:
            out[size], size = ord("="), size + 1
        out_ends[row + 1] = size
    return size


@kernel
def _decode(text: Bytes, ends: Longs, values: Bytes, out: Bytes, out_ends: Longs) -> int:
    """Whatever is not in the alphabet is skipped."""
    size = 0
    for row in range(len(ends) - 1):
        at, word, bits = ends[row], 0, 0
        while at < ends[row + 1] and text[at] != ord("="):
            if values[text[at]] != _SKIPPED:
                word, bits = word << 5 & 0xFFFF | values[text[at]], bits + 5
            if bits >= 8:
                out[size], size, bits = word >> bits - 8 & 0xFF, size + 1, bits - 8
            at += 1
        if bits == 5:  # One digit is too little for a byte, so Spark reuses bits of the one before.
            out[size], size = word >> 2 & 0xFF, size + 1
        out_ends[row + 1] = size
    return size
