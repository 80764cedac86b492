"""A kernel that runs a program over Avro records, and notes each wanted value in a slot.

An instruction has four words: its operation, its first slot or UNUSED, a size, and where to go on.
A value's slot is that first one plus the number of its record, or of its item in an array.
"""

from tailrace.formats.json.tokens import INVALID, end_of, start_of, token_for
from tailrace.native import kernel
from tailrace.native.primitives import WIDTH, Bytes, Longs, apart, below, first, window

BYTES, TEXT, LONG, INT, ENUM, UNION, FIXED, REAL, BOOLEAN, RECORD, ARRAY, ITEM, END = range(13)
"""Those up to UNION begin with a variable-length number."""
UNUSED = -1
SLOT, SIZE, NEXT = 1, 2, 3
COUNT, _LEFT, _PARENT = 4, 5, 6
"""After an ITEM's four words: the items so far, those left in the block, and the array's number.
Its size is how many items have slots, and its body follows."""
ITEM_WORDS = 7
BRANCHES = 4
"""After a UNION's four words: where each branch starts."""
NOTHING, ANYTHING, NEXT_RECORD = range(3)
"""What may follow a record within its token."""


@kernel
def scan(
    data: Bytes,
    records: Longs,
    program: Longs,
    rest: int,
    words: Longs,
    is_set: Bytes,
    odd: Bytes,
) -> int:
    at = 0
    for row in range(len(records)):
        end = end_of(records[row])
        start = at if rest == NEXT_RECORD and row else start_of(records[row])
        at = INVALID if start == INVALID else _run(data, start, end, row, program, words, is_set)
        is_last = rest == NOTHING or (rest == NEXT_RECORD and row == len(records) - 1)
        odd[row] = at == INVALID or (at < end and is_last)
    return 0


def _run(
    data: Bytes, at: int, end: int, index: int, program: Longs, words: Longs, is_set: Bytes
) -> int:
    """Returns where the record ends."""
    step = 0
    while True:
        operation, slot, number = program[step], program[step + SLOT], 0
        if operation <= UNION:
            if at >= end:
                return INVALID
            number, at = data[at], at + 1
            if number >= 0x80:
                start, at = at - 1, _after_number(data, at - 1, end)
                if at == INVALID:
                    return INVALID
                number = _unsigned(data, start, at)
            number = _signed(number)
            if operation <= TEXT:
                if not 0 <= number <= end - at:
                    return INVALID
                number, at = token_for(at, at + number, 1), at + number
                if operation == TEXT and not is_utf8(data, start_of(number), at):
                    return INVALID
            elif operation == INT:
                if not -1 << 31 <= number < 1 << 31:
                    return INVALID
            elif operation != LONG:
                if not 0 <= number < program[step + SIZE]:
                    return INVALID
                if operation == UNION:
                    step = program[step + BRANCHES + number]
                    continue
        elif operation == END:
            return at
        elif operation <= BOOLEAN:
            size = program[step + SIZE]
            if size > end - at or (operation == BOOLEAN and data[at] > 1):
                return INVALID
            if operation == FIXED:
                number = token_for(at, at + size, 1)
            elif slot != UNUSED:
                for n in range(size):
                    number |= data[at + n] << 8 * n
            at += size
        elif operation == ARRAY:
            item = program[step + NEXT]
            program[item + _LEFT], program[item + _PARENT] = 0, index
        elif operation == ITEM:
            if not program[step + _LEFT]:
                at = _begin_block(data, at, end, program, step)
                if at == INVALID:
                    return INVALID
            if not program[step + _LEFT]:
                index, step = program[step + _PARENT], program[step + NEXT]
                continue
            if slot != UNUSED:
                words[slot + program[step + _PARENT]] += 1
            count, room = program[step + COUNT], program[step + SIZE]
            program[step + COUNT], program[step + _LEFT] = count + 1, program[step + _LEFT] - 1
            index, step = count if count < room else room, step + ITEM_WORDS
            continue
        if slot != UNUSED:
            words[slot + index], is_set[slot + index] = number, True
        step = program[step + NEXT]


def _after_number(data: Bytes, at: int, end: int) -> int:
    length = first(below(window(data, at), 0x80)) + 1
    if length > end - at or length > 10 or (length == 10 and data[at + 9] > 1):
        return INVALID
    return at + length


def _unsigned(data: Bytes, start: int, end: int) -> int:
    number = 0
    for n in range(end - start):
        number |= (data[start + n] & 0x7F) << 7 * n
    return number


def _signed(number: int) -> int:
    return (number >> 1 & 0x7FFFFFFFFFFFFFFF) ^ -(number & 1)


@apart
def _begin_block(data: Bytes, start: int, end: int, program: Longs, step: int) -> int:
    at = _after_number(data, start, end)
    if at == INVALID:
        return INVALID
    count = _signed(_unsigned(data, start, at))
    program[step + _LEFT] = -count if count < 0 else count
    if not 0 <= program[step + _LEFT] <= end - at:
        return INVALID
    return _after_number(data, at, end) if count < 0 else at  # The block's size in bytes follows.


def is_utf8(data: Bytes, at: int, end: int) -> int:
    while at < end:
        run = first(~below(window(data, at), 0x80))
        at += run
        if run < WIDTH and at < end:
            at = _after_letter(data, at, end)
            if at == INVALID:
                return False
    return True


@apart
def _after_letter(data: Bytes, at: int, end: int) -> int:
    more = 1 + (data[at] >= 0xE0) + (data[at] >= 0xF0)
    if at + more >= end or not 0xC2 <= data[at] <= 0xF4:
        return INVALID
    code = data[at] & 0x3F >> more
    for n in range(more):
        if data[at + n + 1] >> 6 != 2:
            return INVALID
        code = code << 6 | data[at + n + 1] & 0x3F
    is_short = more > 1 and code < 1 << 5 * more + 1
    return INVALID if is_short or code >> 11 == 0xD800 >> 11 or code > 0x10FFFF else at + more + 1
