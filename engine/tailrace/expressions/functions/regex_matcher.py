"""Regular expressions over columns, by our own matcher.

RE2 is several times slower wherever it has to say where a match or its groups lie. It gets the
rows for which these functions give null: those that would backtrack much, those with a character
that a set's table is unsure of, and all of them until there are enough to be worth compiling for.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.datatypes import STRING, Field, Type, struct_of
from tailrace.expressions.decoding import Decoder, as_valid_text
from tailrace.expressions.functions.binary import spans
from tailrace.expressions.functions.java_regex import Regex
from tailrace.expressions.functions.regex_kernels import GROUP, STACK_WORDS, rewrite, search
from tailrace.native import is_worth_compiling


class _Matches(NamedTuple):
    data: np.ndarray
    offsets: np.ndarray
    counts: np.ndarray
    places: np.ndarray
    """By match and group, the start and the end. A group that took no part is empty."""
    unknown: np.ndarray
    """The rows that are null or were declined. They have no matches."""

    def pieces(self, bounds: np.ndarray) -> pa.Array:
        """The texts from each even bound to the next. Bounds never decrease."""
        buffers = [None, pa.py_buffer(np.append(bounds, len(self.data)).astype(np.int32))]
        both = pa.Array.from_buffers(pa.string(), bounds.size, [*buffers, pa.py_buffer(self.data)])
        return pc.take(both, np.arange(0, bounds.size, 2), boundscheck=False)

    def lists(self, lengths: np.ndarray, values: pa.Array) -> pa.Array:
        ends = np.append(0, np.cumsum(lengths)).astype(np.int32)
        return pa.ListArray.from_arrays(ends, values, mask=pa.array(self.unknown))


def _matches(
    regex: Regex, texts: pa.Array, groups: tuple[int, ...], every: bool
) -> _Matches | None:
    """With `every`, a match must not be empty."""
    if not regex.program or not is_worth_compiling(search, texts.nbytes):
        return None
    (data, offsets), (steps, tables, group_count) = spans(texts), regex.program
    counts = np.empty(len(texts), np.int32)
    found = np.empty(2 * len(groups) * (len(data) if every else len(texts)), np.int32)
    scratch = np.empty(2 * group_count + 3, np.int64), np.empty(STACK_WORDS, np.int64)
    wanted = np.array(groups, np.int64)
    size = search(steps, tables, data, offsets, wanted, every, counts, found, *scratch)
    unknown = counts < 0
    if texts.null_count:
        unknown |= np.asarray(texts.is_null())
    places = found[:size].reshape(-1, len(groups), 2)
    return _Matches(data, offsets, np.maximum(counts, 0), places, unknown)


def first_groups(regex: Regex, groups: tuple[int, ...], texts: pa.Array) -> pa.Array:
    """A struct of the first match's groups, which are empty if there is none."""
    names = [f"f{n}" for n in range(len(groups))]
    if not (found := _matches(regex, texts, groups, every=False)):
        return pa.nulls(len(texts), pa.struct(dict.fromkeys(names, pa.string())))
    places = found.places
    if len(places) < len(texts):
        places = np.repeat(found.offsets[:-1], 2 * len(groups)).reshape(-1, len(groups), 2)
        places[found.counts > 0] = found.places
    columns = [found.pieces(places[:, n]) for n in range(len(groups))]
    return pa.StructArray.from_arrays(columns, names, mask=pa.array(found.unknown))


@dataclass(frozen=True, kw_only=True)
class GroupsDecoder(Decoder):
    """Gives `first_groups`. Each field is named by its group's number."""

    regex: Regex
    is_light: bool = True

    @classmethod
    def of(cls, regex: Regex, group: int) -> Self:
        return cls(result=struct_of([Field(str(group), STRING)]), regex=regex)

    @property
    def family(self) -> Hashable:
        return self.regex

    def narrowed(self, kind: Type) -> Self:
        return replace(self, result=kind)

    def decode(self, records: pa.Array) -> pa.Array:
        groups = tuple(int(field.name) for field in self.result.fields)
        return first_groups(self.regex, groups, as_valid_text(records)).view(self.result.arrow())


def first_places(regex: Regex, texts: pa.Array) -> pa.Array:
    """Where the first match starts, in characters from 1, or 0 if there is none."""
    if not (found := _matches(regex, texts, (0,), every=False)):
        return pa.nulls(len(texts), pa.int32())
    bounds, is_found = np.repeat(found.offsets[:-1], 2).reshape(-1, 2), found.counts > 0
    bounds[is_found, 1] = found.places[:, 0, 0]
    places = pc.utf8_length(found.pieces(bounds)).to_numpy() + is_found
    return pa.array(places, mask=found.unknown)


def each_group(regex: Regex, group: int, texts: pa.Array) -> pa.Array:
    if not (found := _matches(regex, texts, (group,), every=True)):
        return pa.nulls(len(texts), pa.list_(pa.string()))
    return found.lists(found.counts, found.pieces(found.places))


def between_matches(regex: Regex, texts: pa.Array) -> pa.Array:
    if not (found := _matches(regex, texts, (0,), every=True)):
        return pa.nulls(len(texts), pa.list_(pa.string()))
    bounds = np.concatenate([found.offsets[:-1], found.places.ravel(), found.offsets[1:]])
    return found.lists(found.counts + 1, found.pieces(np.sort(bounds.astype(np.int32))))


def replaced(regex: Regex, parts: tuple[str | int, ...], texts: pa.Array) -> pa.Array:
    """`parts` are the replacement's literal texts and groups."""
    groups = (0, *(part for part in parts if isinstance(part, int)))
    if not (found := _matches(regex, texts, groups, every=True)):
        return pa.nulls(len(texts), pa.string())
    codes = [c for part in parts for c in (part.encode() if isinstance(part, str) else [GROUP])]
    whole, *kept = (found.places[..., 1] - found.places[..., 0]).sum(axis=0).tolist()
    size = len(found.data) - whole + sum(kept) + len(found.places) * (len(codes) - len(kept))
    if size >= 1 << 31:
        return pa.nulls(len(texts), pa.string())
    ends, data = np.zeros(len(texts) + 1, np.int32), np.empty(size, np.uint8)
    given = found.data, found.offsets, found.counts, found.places.ravel()
    rewrite(*given, np.array(codes, np.int64), ends, data)
    buffers = [pa.array(~found.unknown).buffers()[1], pa.py_buffer(ends), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)
