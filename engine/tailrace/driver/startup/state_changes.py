"""Whether an expression may take over the state that another one made.

It may if it is the same one with steps added or taken away, and its type is the same or wider.
Another column, field, function or constant in the place of one would give old state a new meaning.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from tailrace.driver.startup.terms import ABRIDGED, CASE, CAST, PHRASE, Term, term_of

_ENTRY = re.compile(
    r"(?P<before>compared by )?(?:(?P<origin>.+) as (?P<type>[a-z].*?)|(?P<window>\w*window\(.+\)))"
    r"(?P<after> \(event time\)| for -?\d+ ms|(?: True| False){2})?",
    re.DOTALL,
)
_NUMBER = re.compile(r"\b((?:tiny|small|big)?int|decimal\(\d+,\d+\))(?=[,>]|$)")
_WHOLE_DIGITS = {"tinyint": 3, "smallint": 5, "int": 10, "bigint": 19}
_CAST_TARGET = re.compile(r" AS ([A-Z]\w*(?:\([\d,]+\))?)")
_HOLD_RAW_BITS = ("hyperloglog(", "sum_high(", "sum_low(")
_DEFAULTS = ("coalesce(", "nvl(", "ifnull(", "nanvl(", "zeroifnull(")
_LONG_CHARS = 150


class _Entry(NamedTuple):
    origin: str
    type: str
    role: tuple[str | None, str | None]


def may_follow(saved: str, wanted: str, *, is_key: bool, is_aggregate: bool) -> bool:
    """Both are entries of an `OperatorShape`."""
    old, new = _entry(saved), _entry(wanted)
    if not (old and new and old.role == new.role):
        return False
    if is_aggregate and not _is_same_aggregate(old, new):
        return False
    if _is_retyped(old, new):
        return True
    if not (_holds(new.type, old.type) or (is_aggregate and _is_sum_cast_to_double(old, new))):
        return False
    before, after = term_of(old.origin), term_of(new.origin)
    return _within(before, after, not is_key) or _within(after, before, not is_key)


def columns_of_fixed_type(aggregate: str) -> list[str]:
    """Those whose type an aggregate's state depends on, though its description does not show it."""
    entry = _entry(aggregate)
    if entry and _holds_raw_bits(entry) and not _CAST_TARGET.search(entry.origin):
        return term_of(entry.origin).columns()
    return []


def _is_retyped(old: _Entry, new: _Entry) -> bool:
    """Release 0.2.0 took a cast of a literal for the literal, which gave decimals fewer places."""
    types = [_NUMBER.sub("", each.type) for each in (old, new)]
    is_alike = old.origin == new.origin and types[0] == types[1] and "map<" not in old.type
    scales = [list(map(int, re.findall(r"decimal\(\d+,(\d+)", each.type))) for each in (old, new)]
    has_more_places = len(scales[0]) == len(scales[1]) and scales[1] > scales[0]
    return is_alike and has_more_places and bool(re.search(r"CAST\(-?\d+ AS ", old.origin))


def _entry(text: str) -> _Entry | None:
    if not (found := _ENTRY.fullmatch(text)):
        return None
    role = found["before"], found["after"]
    return _Entry(found["origin"] or found["window"], found["type"] or "", role)


def _is_same_aggregate(old: _Entry, new: _Entry) -> bool:
    if old.origin.partition("(")[0] != new.origin.partition("(")[0]:
        return False
    if _holds_raw_bits(old):
        return _CAST_TARGET.findall(old.origin) == _CAST_TARGET.findall(new.origin)
    return True


def _holds_raw_bits(entry: _Entry) -> bool:
    """Whether the state depends on the type of the argument, as a hash does. Sketches are bytes."""
    is_sketch = entry.type == "binary" and not entry.origin.startswith(("min(", "max("))
    return is_sketch or entry.origin.startswith(_HOLD_RAW_BITS)


def _is_sum_cast_to_double(old: _Entry, new: _Entry) -> bool:
    """It may round the old sum, as it will every later one."""
    is_cast = new.type == "double" and new.origin.startswith("sum(") and " AS DOUBLE)" in new.origin
    return is_cast and bool(_NUMBER.fullmatch(old.type))


def _holds(wide: str, narrow: str) -> bool:
    """Whether every value of the one type is a value of the other."""
    these, those = _NUMBER.split(wide), _NUMBER.split(narrow)
    if these[::2] != those[::2] or "map<" in wide:
        return wide == narrow
    return all(map(_holds_number, these[1::2], those[1::2]))


def _holds_number(wide: str, narrow: str) -> bool:
    (whole, scale), (least_whole, least_scale) = _digits(wide), _digits(narrow)
    loses_fraction = narrow not in _WHOLE_DIGITS and wide in _WHOLE_DIGITS
    return whole >= least_whole and scale >= least_scale and not loses_fraction


def _digits(kind: str) -> tuple[int, int]:
    if kind in _WHOLE_DIGITS:
        return _WHOLE_DIGITS[kind], 0
    precision, scale = map(int, re.findall(r"\d+", kind))
    return precision - scale, scale


@lru_cache(4096)
def _within(inner: Term, outer: Term, is_free: bool) -> bool:
    """Whether adding steps to the one gives the other. Unless `is_free`, they may only be guards,
    since any other step around a key would leave the old keys unfound."""
    if ABRIDGED in (inner.head, outer.head) and _begin_alike(inner, outer):
        return True
    if inner.head == outer.head != ABRIDGED and len(inner.parts) == len(outer.parts):
        is_cleaning = is_free or inner.head == CAST
        if all(_within(a, b, is_cleaning) for a, b in zip(inner.parts, outer.parts, strict=True)):
            return True
    if inner.head == CAST and any(_within(value, outer, is_free) for value in inner.parts):
        return True  # An implicit cast has no text.
    is_step = is_free and outer.head != PHRASE and not outer.head.startswith(".")
    values = _guarded(outer) or (outer.parts if is_step else ())
    own = set(inner.columns())
    return any(
        _within(inner, value, is_free)
        and all(own.issuperset(other.columns()) for other in values if other is not value)
        for value in values
    )


def _guarded(term: Term) -> tuple[Term, ...]:
    """If it only converts a value, or sets some of them aside: the values that it may give."""
    if term.head in (CAST, "nullif(", "nullifzero(") or term.parts[1:2] == (Term("FILTER"),):
        return term.parts[:1]
    if term.head == CASE:
        pairs = zip(term.parts, term.parts[1:], strict=False)
        return tuple(value for word, value in pairs if word.head in ("THEN", "ELSE"))
    return term.parts[1:] if term.head == "if(" else term.parts if term.head in _DEFAULTS else ()


def _begin_alike(one: Term, other: Term) -> bool:
    """Of a long expression only the beginning is known, and its last column may be cut short."""
    if not all(term.text or _chars(term) > _LONG_CHARS for term in (one, other)):
        return False
    these, those = one.columns(), other.columns()
    pairs = list(zip(these, those, strict=False))
    return all(a == b for a, b in pairs[:-1]) and all(
        a.startswith(b) or b.startswith(a) for a, b in pairs[-1:]
    )


def _chars(term: Term) -> int:
    return len(term.head) + len(term.text) + sum(map(_chars, term.parts))
