"""Kernels that check JSON's grammar, and say what a value is and where.

A token is one integer: from its highest bits down, a start, a length and a kind. A string's
includes its quotes. Only strict JSON gets a token; what Spark allows besides is left to others.
"""

from tailrace.native.primitives import WIDTH, Bytes, apart, below, equal, first, window

ABSENT, NULL, PLAIN, ESCAPED, WHOLE, FRACTION, TRUE, FALSE, OBJECT, ARRAY = range(10)
INVALID = -1
KIND = 15
MAX_BYTES = (1 << 28) - 1
_MAX_NESTING = 1 << 60  # A bit for each level.
_NULL, _TRUE, _ALSE = (int.from_bytes(word) for word in (b"null", b"true", b"alse"))


def token_for(start: int, end: int, kind: int) -> int:
    return start << 32 | (end - start) << 4 | kind


def start_of(token: int) -> int:
    return token >> 32


def length_of(token: int) -> int:
    return token >> 4 & MAX_BYTES


def end_of(token: int) -> int:
    return start_of(token) + length_of(token)


def peek(data: Bytes, at: int, end: int) -> int:
    return data[at] if at < end else 0


@apart
def after_space(data: Bytes, at: int, end: int) -> int:
    while at < end and data[at] <= 32 and (data[at] == 32 or data[at] == 13 or 9 <= data[at] <= 10):
        at += 1
    return at


@apart
def value_at(data: Bytes, at: int, end: int) -> int:
    letter = peek(data, at, end)
    if letter == ord('"'):
        return string_at(data, at, end)
    if letter == ord("{") or letter == ord("["):
        return _container_at(data, at, end)
    return _bare_at(data, at, end)


@apart
def string_at(data: Bytes, start: int, end: int) -> int:
    at, kind = after_plain_text(data, start + 1, end), PLAIN
    while at < end and data[at] != ord('"'):
        at, kind = after_plain_text(data, _after_escape(data, at, end), end), ESCAPED
    return token_for(start, at + 1, kind) if at < end else INVALID


def after_plain_text(data: Bytes, at: int, end: int) -> int:
    while at < end:
        content = window(data, at)
        stops = equal(content, ord('"')) | equal(content, ord("\\")) | below(content, 32)
        if stops:
            return at + first(stops)
        at += WIDTH
    return end


def _after_escape(data: Bytes, at: int, end: int) -> int:
    """The offset after an escape sequence, or the end if it is not valid."""
    letter = peek(data, at + 1, end)
    if peek(data, at, end) != ord("\\"):
        return end
    if letter == ord("u"):
        return at + 6 if at + 6 < end and hexadecimal(data, at + 2) >= 0 else end
    return at + 2 if unescaped(letter) else end


def unescaped(letter: int) -> int:
    """The byte that a character stands for after a backslash, or else 0."""
    if letter == ord('"') or letter == ord("\\") or letter == ord("/"):
        return letter
    if letter == ord("n") or letter == ord("r"):
        return 10 if letter == ord("n") else 13
    if letter == ord("t") or letter == ord("b"):
        return 9 if letter == ord("t") else 8
    return 12 if letter == ord("f") else 0


@apart
def hexadecimal(data: Bytes, at: int) -> int:
    """The value of four hexadecimal digits."""
    number = 0
    for n in range(4):
        digit = data[at + n]
        if ord("0") <= digit <= ord("9"):
            number = number << 4 | digit - ord("0")
        elif ord("a") <= digit | 32 <= ord("f"):
            number = number << 4 | (digit | 32) - ord("a") + 10
        else:
            return INVALID
    return number


@apart
def _bare_at(data: Bytes, at: int, end: int) -> int:
    letter = peek(data, at, end)
    if letter <= ord("9"):
        return _number_at(data, at, end)
    last = at + 4 + (letter == ord("f"))
    if last > end:
        return INVALID
    word = data[last - 4] << 24 | data[last - 3] << 16 | data[last - 2] << 8 | data[last - 1]
    if letter == ord("f"):
        return token_for(at, last, FALSE) if word == _ALSE else INVALID
    if word == _NULL:
        return token_for(at, last, NULL)
    return token_for(at, last, TRUE) if word == _TRUE else INVALID


def _number_at(data: Bytes, start: int, end: int) -> int:
    digits = start + (peek(data, start, end) == ord("-"))
    at, kind = after_digits(data, digits), WHOLE
    if at >= end or at == digits:  # A container's bracket must still follow.
        return INVALID
    if data[digits] == ord("0"):
        if at > digits + 1:
            return INVALID
        kind = FRACTION if digits > start else WHOLE  # An integer would lose the sign of -0.
    if data[at] == ord("."):
        digits = at + 1
        at, kind = after_digits(data, digits), FRACTION
    if at > digits and peek(data, at, end) | 32 == ord("e"):
        sign = peek(data, at + 1, end)
        digits = at + 1 + (sign == ord("+") or sign == ord("-"))
        at, kind = after_digits(data, digits), FRACTION
    return token_for(start, at, kind) if digits < at < end else INVALID


def after_digits(data: Bytes, at: int) -> int:
    run = WIDTH
    while run == WIDTH:
        content = window(data, at)
        run = first(~below(content, ord("9") + 1) | below(content, ord("0")))
        at += run
    return at


@apart
def after_colon(data: Bytes, key: int, end: int) -> int:
    """Where the key's value starts. The end, if it has none."""
    if key == INVALID:
        return end
    at = after_space(data, end_of(key), end)
    return after_space(data, at + 1, end) if peek(data, at, end) == ord(":") else end


def key_at(data: Bytes, at: int, end: int) -> int:
    return string_at(data, at, end) if peek(data, at, end) == ord('"') else INVALID


def skip_space(data: Bytes, at: int, end: int) -> int:
    """`after_space`, without the call if there is none."""
    return after_space(data, at, end) if at < end and data[at] <= 32 else at


def _container_at(data: Bytes, start: int, end: int) -> int:
    """Strings without escapes, and keys that touch their colons, take no call."""
    at, levels = start, 1  # Below its highest bit, `levels` has 1 for an object and 0 for an array.
    while levels < _MAX_NESTING:
        letter = peek(data, at, end)
        is_new = letter | 32 == ord("{")  # Or a square bracket.
        if is_new:
            at, levels = at + 1, levels << 1 | (letter == ord("{"))
        else:
            stop = after_plain_text(data, at + 1, end) if letter == ord('"') else end
            if peek(data, stop, end) == ord('"'):
                at = stop + 1
            else:
                found = string_at(data, at, end) if letter == ord('"') else _bare_at(data, at, end)
                if found == INVALID:
                    return INVALID
                at = end_of(found)
        if is_new or peek(data, at, end) != ord(","):
            at = skip_space(data, at, end)
            while peek(data, at, end) == (ord("}") if levels & 1 else ord("]")):
                if levels < 4:
                    return token_for(start, at + 1, OBJECT if levels & 1 else ARRAY)
                at, levels, is_new = skip_space(data, at + 1, end), levels >> 1, False
            if not is_new and peek(data, at, end) != ord(","):
                return INVALID
        if not is_new:
            at = skip_space(data, at + 1, end)
        if levels & 1:
            stop = after_plain_text(data, at + 1, end) if peek(data, at, end) == ord('"') else end
            if stop + 1 < end and data[stop] == ord('"') and data[stop + 1] == ord(":"):
                at = skip_space(data, stop + 2, end)
            else:
                at = after_colon(data, key_at(data, at, end), end)
    return INVALID


def valid_value_at(data: Bytes, start: int, end: int) -> int:
    """`value_at` for text that is known to be valid. A container ends where its brackets do."""
    letter = data[start]
    if letter | 32 != ord("{"):
        return value_at(data, start, end)
    at, depth, in_string = start, 0, 0
    while at < end:
        content = window(data, at)
        if equal(content, ord("\\")):
            break
        # Each bit becomes the parity of the quotes up to it.
        quoted = equal(content, ord('"'))
        quoted ^= quoted << 1
        quoted ^= quoted << 2
        quoted ^= quoted << 4
        quoted ^= quoted << 8
        quoted ^= quoted << 16 ^ in_string
        opening = equal(content, letter)
        brackets = (opening | equal(content, letter + 2)) & ~quoted
        while brackets:
            depth += (opening >> first(brackets) & 1) * 2 - 1
            if not depth:
                kind = OBJECT if letter == ord("{") else ARRAY
                return token_for(start, at + first(brackets) + 1, kind)
            brackets &= brackets - 1
        at, in_string = at + WIDTH, -(quoted >> WIDTH - 1 & 1)
    return value_at(data, start, end)
