"""Checking a column of numbers or times by its few shapes, where a shape has 0 for every digit."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_ZEROED = bytes.maketrans(b"123456789", b"000000000")
_FEW_VALUES = 64


def shaped(text: pa.Array) -> pa.Array:
    """Each value of a string column as bytes, with every digit replaced by 0."""
    validity, offsets, data = text.buffers()
    values = np.frombuffer(data, np.uint8)
    digits = values - np.uint8(ord("0"))
    digits *= (digits < 10).view(np.uint8)
    buffers = [validity, offsets, pa.py_buffer(values - digits)]
    return pa.Array.from_buffers(pa.binary(), len(text), buffers, text.null_count, text.offset)


def shapes(text: pa.Array) -> set[bytes]:
    """The distinct shapes of the values that are not null."""
    if len(text) <= _FEW_VALUES:
        return {each.encode().translate(_ZEROED) for each in text.to_pylist() if each is not None}
    compact = pa.concat_arrays([text]) if text.get_total_buffer_size() > 2 * text.nbytes else text
    return set(pc.unique(shaped(compact.cast(pa.string()))).to_pylist()) - {None}


def misfits(text: pa.Array, regex: str) -> np.ndarray:
    """Flags the values that do not fit. The expression must treat all digits alike."""
    coded = shaped(pa.concat_arrays([text]).cast(pa.string())).dictionary_encode()
    fits = map(re.compile(regex.encode()).fullmatch, coded.dictionary.to_pylist())
    flags = np.array([*(not each for each in fits), False])
    return np.asarray(flags[np.asarray(coded.indices.fill_null(-1))])


def all_fit(found: set[bytes], regex: str) -> bool:
    """The expression must treat all digits alike."""
    return all(map(re.compile(regex.encode()).fullmatch, found))
