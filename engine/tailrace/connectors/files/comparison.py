"""What has happened to a file that does not start with the bytes that were read from it."""

import json
import zlib
from collections import Counter
from contextlib import suppress
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from tailrace.connectors.files import compression, content
from tailrace.connectors.files.marks import Mark, is_named_as_log
from tailrace.connectors.files.rotation import Copy
from tailrace.connectors.files.samples import FIRST_RECORDS, Record, Sample, Sampler
from tailrace.errors import BadInput
from tailrace.formats.lines import BLOCK_BYTES
from tailrace.spec.inputs import Source
from tailrace.storage import Entry

_SEARCHED_BYTES = 8 << 20
_SEARCHED_ROWS = 4096


class Change(Enum):
    REPACKED = auto()
    """It is packed anew, and its text starts with all that was read."""
    BEHIND = auto()
    """It starts as before, but has not reached the mark."""
    EDITED = auto()
    """Some of the records that were read are still there."""
    REPLACED = auto()


class Rewrite(NamedTuple):
    change: Change
    read_to: int | None = None
    """Where the part of its text ends that stands for what was read, if that is clear."""


def has_same_trailer(mark: Mark, now: Mark) -> bool:
    """gzip ends with a checksum and the length of its text, which spares unpacking it."""
    if not (mark.sample and now.sample):
        return False
    old, new = Sample.load(mark.sample), Sample.load(now.sample)
    # Some programs end every file with the same empty member.
    says_enough = old.note.strip("0") or (old.note and mark.offset == now.offset)
    return bool(says_enough) and (old.first, old.note) == (new.first, new.note)


class Comparison:
    def __init__(self, spec: Source, sampler: Sampler) -> None:
        self._spec, self._sampler = spec, sampler

    def rewrite(self, mark: Mark, entry: Entry, text: Copy, *, is_quiet: bool) -> Rewrite:
        """`text` is whole, if the file is packed or Parquet."""
        if mark.sample is None:
            return Rewrite(self._without_sample(mark, entry, text))
        old = Sample.load(mark.sample)
        if self._spec.format_name == "parquet":
            return Rewrite(Change.EDITED if _may_share_rows(old, text) else Change.REPLACED)
        if length := _length_that_was_packed(mark, text):
            return Rewrite(Change.REPACKED, length)
        records = self._records(text, mark.offset)
        is_short = text.length < mark.offset and self._may_grow(entry, text)
        # One line with no end may be the start of the first as it was, or all that is new.
        is_lone = is_quiet and len(records) == 1 and not records[0].is_ended
        if is_short and not is_lone and _starts_as_before(old, records):
            only_lacks_newline = mark.offset - text.length <= 2 and not _ending(text).endswith(
                b"\n"
            )
            has_no_lines = self._sampler.spans_lines(_head(text))
            if only_lacks_newline or has_no_lines or not _ends_as_before(old, records):
                return Rewrite(Change.BEHIND)
        if _shares_records(
            old, [each.checksum for each in records], is_log=is_named_as_log(entry.key)
        ):
            return Rewrite(Change.EDITED, _end_of_what_was_read(old, records))
        return Rewrite(Change.REPLACED)

    def _without_sample(self, mark: Mark, entry: Entry, text: Copy) -> Change:
        """For a mark of 0.1 or 0.2, which at most knows the first lines of a local file."""
        if not content.is_of_text(mark):
            return Change.EDITED if entry.size == mark.offset else Change.REPLACED
        old, new = mark.first_lines.split(), content.first_lines(*text).split()
        if old and text.length < mark.offset and new == old[: len(new)]:
            return Change.BEHIND
        titles = self._spec.format_name == "csv" and self._spec.csv.header
        shared = set(old[titles:]) & set(new[titles:])
        is_edited = shared and 2 * len(shared) >= len(set(old[titles:]))
        is_lines = not self._sampler.spans_lines(_head(text))
        return Change.EDITED if is_edited and is_lines else Change.REPLACED

    def _may_grow(self, entry: Entry, text: Copy) -> bool:
        if compression.is_packed(entry.key):
            return False
        return not (self._sampler.spans_lines(_head(text)) and b"]" in _ending(text).rstrip()[-1:])

    def _records(self, text: Copy, offset: int) -> list[Record]:
        """Of a large file, those at its start and around the offset."""
        store, key, length = text
        low, head = min(offset, length) - _SEARCHED_BYTES // 2, _head(text)
        high = min(length, max(0, low) + _SEARCHED_BYTES)
        spans = [(0, BLOCK_BYTES), (low, high)] if low > BLOCK_BYTES else [(0, high)]
        return [
            each
            for start, end in spans
            for each in self._sampler.records(head, store.get_range(key, start, end), start)
        ]


def _head(text: Copy) -> bytes:
    return text.store.get_range(text.key, 0, min(text.length, 2 * content.SAMPLE_BYTES))


def _ending(text: Copy) -> bytes:
    return text.store.get_range(text.key, max(0, text.length - 8), text.length)


def _length_that_was_packed(mark: Mark, text: Copy) -> int | None:
    """How much of the text is what the mark's packed file held, if it starts with all of that."""
    if mark.is_unpacked:
        return mark.offset if content.has_prefix(text.store, text.key, mark) else None
    if not compression.is_packed(mark.key) or not mark.sample:
        return None
    trailer = bytes.fromhex(Sample.load(mark.sample).note)
    wanted, length = (int.from_bytes(trailer[at : at + 4], "little") for at in (0, 4))
    checksum = start = 0
    for end in range(length, text.length + 1, 1 << 32):  # The trailer's length wraps around.
        for at in range(start, end, BLOCK_BYTES):
            block = text.store.get_range(text.key, at, min(end, at + BLOCK_BYTES))
            checksum = zlib.crc32(block, checksum)
        if checksum == wanted:
            return end
        start = end
    return None


def _starts_as_before(old: Sample, records: list[Record]) -> bool:
    ended = (each.checksum for each in records if each.is_ended)
    return bool(old.first) and all(a == b for a, b in zip(old.first, ended, strict=False))


def _ends_as_before(old: Sample, records: list[Record]) -> bool:
    """A shorter file that does has lost something in between, and is not just cut short."""
    ended = [each.checksum for each in records if each.is_ended]
    if len(ended) < len(old.first) or any(
        ended[-n:] == old.last[:n] for n in range(1, len(old.last))
    ):
        return False
    return 2 * len(set(ended[-len(old.last) :]) & set(old.last)) > len(set(old.last))


def _shares_records(old: Sample, checksums: list[int], *, is_log: bool = False) -> bool:
    """Logs may start with the same banner, and long files may share one line by chance."""
    sampled = {*old.first, *old.last}
    least = (len(sampled) + 1) // 2 if is_log else 1 + (len(sampled) >= FIRST_RECORDS)
    return len(sampled.intersection(checksums)) >= max(1, least)


def _may_share_rows(old: Sample, parquet: Copy) -> bool:
    """No row is shared if some column's values are all above or all below what they were."""
    from tailrace.formats.parquet import summary

    file = content.open_range(parquet.store, parquet.key, 0, parquet.length, sequential=False)[0]
    with suppress(BadInput):  # The reader reports it.
        if not old.note:
            return _shares_records(old, summary.first_rows(file, _SEARCHED_ROWS))
        now = {name: (least, most) for name, least, most in summary.ranges(file)}
        pairs = (
            (least, most, now[name]) for name, least, most in json.loads(old.note) if name in now
        )
        return not any(most < new[0] or new[1] < least for least, most, new in pairs)
    return False


def _end_of_what_was_read(old: Sample, records: list[Record]) -> int | None:
    """After the last sampled record that is still there, and as many more as followed it. None
    if the records have changed their order, so that some after it may have been read."""
    counts = Counter(each.checksum for each in records)
    places = {each.checksum: n for n, each in enumerate(records) if counts[each.checksum] == 1}
    in_order = [places[each] for each in dict.fromkeys(old.first + old.last) if each in places]
    if any(a > b for a, b in pairwise(in_order)):
        return None
    for followers, checksum in enumerate(reversed(old.last)):
        if counts[checksum] > 1:
            break
        if checksum in places:
            found = records[places[checksum] + followers :][:1]
            return found[0].end if found and (found[0].is_ended or not followers) else None
    return None
