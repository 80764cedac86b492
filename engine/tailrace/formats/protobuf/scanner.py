"""Messages of one type, split into their fields. A fault spoils only its own record."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from tailrace.formats.json.tokens import MAX_BYTES
from tailrace.formats.protobuf import scan_kernels as ops
from tailrace.formats.protobuf.descriptors import Descriptor, FieldDescriptor, kind_of
from tailrace.native import run_loop

WIRES = {
    **dict.fromkeys(["fixed64", "sfixed64", "double"], ops.FIXED_64),
    **dict.fromkeys(["fixed32", "sfixed32", "float"], ops.FIXED_32),
    **dict.fromkeys(["string", "bytes", "message"], ops.DELIMITED),
    "group": ops.GROUP,
}
"""By kind. The others are varints."""
_REASONS = {
    ops.MALFORMED: "its bytes are no Protobuf message",
    ops.NOT_UTF8: "a string in it is not UTF-8",
    ops.MISFIT: "a field in it has another type than in its schema",
}
_LOW_NUMBERS = 2048
_MOST_NESTING = 100  # As in Java.
_COST_OF_A_BYTE = 10


class Segments(NamedTuple):
    """Where some messages lie in the data."""

    tokens: np.ndarray
    rows: np.ndarray
    """For each token, the message that it is a part of. A message with no part is absent."""
    records: np.ndarray
    """For each message, the record that it is in."""

    @classmethod
    def whole(cls, tokens: np.ndarray, records: np.ndarray) -> "Segments":
        return cls(tokens, np.arange(len(tokens)), records)

    def presence(self) -> np.ndarray:
        is_present = np.zeros(len(self.records), bool)
        is_present[self.rows] = True
        return is_present


class _Layout:
    """The kernel's tables for a type of message."""

    def __init__(self, message: Descriptor, wanted: frozenset[int], is_top: bool) -> None:
        self.slots: dict[int | str, int] = {}
        """By a field's number or a oneof's name. Those of items come last, and take no room."""
        self.size, self.items_guess = 0, 1.0
        self.entry_of = np.full(_LOW_NUMBERS, ops.NONE)
        used = [f for f in message.fields if f.number in wanted or f.is_required or f.message_type]
        for field in used:
            if (oneof := _oneof(field)) and oneof not in self.slots:
                self.slots[oneof], self.size = self.size, self.size + 2
        for number, field in enumerate(sorted(used, key=_is_item), self.size):
            self.slots[field.number] = number
            self.size += not _is_item(field)
        entries: list[int] = []
        symbols: list[int] = []
        for field in message.fields:
            if field.number < _LOW_NUMBERS:
                self.entry_of[field.number] = len(entries)
            is_closed = field.enum_type and field.enum_type.is_closed
            entries += field.number, WIRES.get(kind_of(field), ops.VARINT)
            entries.append(self._flags(field) | ops.MUST_FIT * is_top)
            entries += (self.slots.get(key, ops.NONE) for key in (field.number, _oneof(field)))
            entries.append(len(symbols) if is_closed else ops.NONE)
            if is_closed:
                numbers = [each.number for each in field.enum_type.values]
                symbols += len(numbers), *numbers
        self.entries, self.symbols = np.array(entries, np.int64), np.array(symbols, np.int64)
        self.nested = [each for each in message.fields if each.message_type]
        self.required = [each for each in message.fields if each.is_required]

    def _flags(self, field: FieldDescriptor) -> int:
        is_number = WIRES.get(kind_of(field)) not in (ops.DELIMITED, ops.GROUP)
        return (
            ops.IS_ITEM * (field.number in self.slots and _is_item(field))
            | ops.IS_TEXT * is_checked_text(field)
            | ops.MAY_BE_PACKED * (bool(field.is_repeated) and is_number)
        )


_layout = lru_cache(1024)(_Layout)


class Scan:
    """Of one column of records."""

    def __init__(self, data: np.ndarray) -> None:
        self.data = data
        self.problems: dict[int, str] = {}
        """Why a record is bad, by its index."""
        self._unread: defaultdict[Descriptor, list[Segments]] = defaultdict(list)

    def fields(
        self, message: Descriptor, segments: Segments, wanted: frozenset[int], is_top: bool = False
    ) -> "Fields":
        """Nested messages that are not wanted are left for `check_the_rest`."""
        found = Fields(self, layout := _layout(message, wanted, is_top), segments)
        for field in layout.nested:
            if field.number not in wanted:
                self.check_later(field.message_type, found.messages(field))
        return found

    def check_later(self, message: Descriptor, segments: Segments) -> None:
        if len(segments.tokens):
            self._unread[message].append(segments)

    def check_the_rest(self) -> None:
        """A record is bad for any fault in it. Each level takes one scan for each type."""
        for depth in range(_MOST_NESTING + 1):
            level, self._unread = self._unread, defaultdict(list)
            if not level:
                return
            for message, parts in level.items():
                segments = _concatenated(parts)
                if depth < _MOST_NESTING:
                    self.fields(message, segments, frozenset())
                else:
                    self.reject(segments.records, f"it is nested over {_MOST_NESTING} levels deep")

    def reject(self, records: np.ndarray, reason: str) -> None:
        for index in records.tolist():
            self.problems.setdefault(index, reason)


class Fields:
    def __init__(self, scan: Scan, layout: _Layout, segments: Segments) -> None:
        self._scan, self._layout, self.records = scan, layout, segments.records
        count, (tokens, rows, _) = len(segments.records), segments
        cost = _COST_OF_A_BYTE * int((tokens >> 4 & MAX_BYTES).sum())
        size, room = ops.ITEM_WORDS * int(layout.items_guess * count + 16), -1
        while size > room:
            room, shape = size, (layout.size, count)
            self._words, self._is_set = np.zeros(shape, np.int64), np.zeros(shape, np.uint8)
            items, faults = np.empty(room, np.int64), np.zeros(count, np.uint8)
            tables = layout.entry_of, layout.entries, layout.symbols
            out = self._words, self._is_set, items, faults
            size = run_loop(ops.scan, cost, scan.data, tokens, rows, *tables, *out)
        layout.items_guess = min(1.25 * size / ops.ITEM_WORDS / max(count, 1), 1000)
        self._items = items[:size].reshape(-1, ops.ITEM_WORDS)
        for code in np.unique(faults[faults > 0]).tolist() if faults.any() else ():
            scan.reject(self.records[faults == code], _REASONS[code])
        for field in layout.required:
            is_set = self.messages(field).presence() if field.message_type else self.last(field)[1]
            lacking = self.records[segments.presence() & ~is_set]
            scan.reject(lacking, f"it lacks the required field {field.name}")

    def last(self, field: FieldDescriptor) -> tuple[np.ndarray, np.ndarray]:
        """For each message, the word of a single value, and whether it is set."""
        slot = self._layout.slots[field.number]
        words, is_set = self._words[slot], self._is_set[slot].view(bool)
        if oneof := _oneof(field):
            is_set = is_set & (self._words[self._layout.slots[oneof]] == field.number)
            return words * is_set, is_set
        return words, is_set

    def items(self, field: FieldDescriptor) -> tuple[np.ndarray, np.ndarray]:
        """Their words, and their messages' rows."""
        own = np.flatnonzero(self._items[:, 0] == self._layout.slots[field.number])
        return self._items[own, 2], self._items[own, 1]

    def messages(self, field: FieldDescriptor) -> Segments:
        tokens, rows = self.items(field)
        if field.is_repeated:
            return Segments.whole(tokens, self.records[rows])
        if oneof := _oneof(field):
            chosen, since = self._words[self._layout.slots[oneof] :][:2, rows]
            if not (stays := (chosen == field.number) & (tokens >> 32 >= since)).all():
                replaced = Segments.whole(tokens[~stays], self.records[rows[~stays]])
                self._scan.check_later(field.message_type, replaced)
                tokens, rows = tokens[stays], rows[stays]
        return Segments(tokens, rows, self.records)


def is_checked_text(field: FieldDescriptor) -> bool:
    """proto2 lets a string hold any bytes."""
    return kind_of(field) == "string" and not _is_proto2(field.containing_type.file)


@lru_cache(256)
def _is_proto2(file: Any) -> bool:
    written = FileDescriptorProto.FromString(file.serialized_pb)
    return written.syntax in ("", "proto2") and not written.options.java_string_check_utf8


def _is_item(field: FieldDescriptor) -> bool:
    return bool(field.is_repeated or field.message_type)


def _oneof(field: FieldDescriptor) -> str:
    """`optional` makes a oneof of one field, which needs no more than a plain field does."""
    oneof = field.containing_oneof
    return oneof.name if oneof and len(oneof.fields) > 1 else ""


def _concatenated(parts: list[Segments]) -> Segments:
    def renumbered() -> Iterator[np.ndarray]:
        before = 0
        for part in parts:
            yield part.rows + before
            before += len(part.records)

    tokens, _, records = map(np.concatenate, zip(*parts, strict=True))
    present, rows = np.unique(np.concatenate(list(renumbered())), return_inverse=True)
    return Segments(tokens, rows, records[present])
