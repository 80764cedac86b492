"""Whether an expression may take over the state that another one made.

It may if it is the same expression with steps added or removed, and its type is the same or wider.
Replacing a column, field, function or constant would give the old state a new meaning.
"""

from functools import lru_cache

from tailrace import datatypes as dt
from tailrace.dataflow.state_schema import StateColumn
from tailrace.datatypes import Type
from tailrace.datatypes.terms import CAST, DIGEST, Term

_INTEGER_DIGITS = {"tinyint": 3, "smallint": 5, "int": 10, "bigint": 19}
_HOLD_RAW_BITS = ("hyperloglog", "sum_high", "sum_low")
_GUARD_FIRST_ARGUMENT = (CAST, "nullif", "nullifzero", "where")
_DEFAULTS = ("coalesce", "nvl", "ifnull", "nanvl", "zeroifnull")
_NOT_STEPS = ("field", "distinct", "row", "paired_with", "without_nulls", "union", DIGEST)


def is_allowed_change(
    old: StateColumn, new: StateColumn, *, is_key: bool, is_aggregate: bool
) -> bool:
    if old.role != new.role or (is_aggregate and old.function != new.function):
        return False
    if not (_holds(new.type, old.type) or (is_aggregate and _is_sum_cast_to_double(old, new))):
        return False
    if old.term.text == new.term.text:
        return True
    return _within(old.term, new.term, not is_key) or _within(new.term, old.term, not is_key)


def holds_raw_bits(aggregate: StateColumn) -> bool:
    """Whether its state depends on the types of its arguments, as a hash or a sketch does."""
    is_sketch = aggregate.type == dt.BINARY and aggregate.function not in ("min", "max")
    return is_sketch or aggregate.function in _HOLD_RAW_BITS


def _is_sum_cast_to_double(old: StateColumn, new: StateColumn) -> bool:
    """This may round the old sum, as it will round every later one."""
    is_cast = new.function == "sum" and new.type == dt.DOUBLE and _casts_to_double(new.term)
    return is_cast and old.type is not None and _is_exact(old.type)


def _casts_to_double(term: Term) -> bool:
    is_cast = term.op in (CAST, "try_cast") and term.value == "DOUBLE"
    return is_cast or any(map(_casts_to_double, term.args))


def _holds(wide: Type | None, narrow: Type | None) -> bool:
    """Whether every value of `narrow` is a value of `wide`."""
    if wide is None or narrow is None or wide.contains("map"):
        return str(wide) == str(narrow)
    if _is_exact(wide) and _is_exact(narrow):
        (whole, scale), (least_whole, least_scale) = _digits(wide), _digits(narrow)
        loses_fraction = wide.is_integer and not narrow.is_integer
        return whole >= least_whole and scale >= least_scale and not loses_fraction
    if not wide.is_nested or (wide.kind, len(wide.fields)) != (narrow.kind, len(narrow.fields)):
        return str(wide) == str(narrow)
    pairs = zip(wide.fields, narrow.fields, strict=True)
    return all(a.name == b.name and _holds(a.type, b.type) for a, b in pairs)


def _is_exact(kind: Type) -> bool:
    return kind.is_integer or kind.kind == "decimal"


def _digits(kind: Type) -> tuple[int, int]:
    """Before and after the point."""
    if kind.is_integer:
        return _INTEGER_DIGITS[kind.kind], 0
    return kind.precision - kind.scale, kind.scale


@lru_cache(4096)
def _within(inner: Term, outer: Term, any_step: bool) -> bool:
    """Whether adding steps to `inner` gives `outer`. Without `any_step` they may only be guards,
    because after any other step around a key the old keys would not be found."""
    if inner.fingerprint == outer.fingerprint:
        return True
    inner, outer = inner.normalized(), outer.normalized()
    if (inner.op, inner.value, len(inner.args)) == (outer.op, outer.value, len(outer.args)):
        is_free = any_step or inner.op == CAST
        if all(_within(a, b, is_free) for a, b in zip(inner.args, outer.args, strict=True)):
            return True
    if inner.op == CAST and _within(inner.args[0], outer, any_step):
        return True  # The cast may have become implicit.
    values = _guarded(outer) or (outer.args if any_step and outer.op not in _NOT_STEPS else ())
    own = set(inner.columns())
    return any(
        _within(inner, value, any_step)
        and all(own.issuperset(other.columns()) for other in values if other is not value)
        for value in values
    )


def _guarded(term: Term) -> tuple[Term, ...]:
    """If the term only converts a value or filters some out: the values that it may return."""
    if term.op in _GUARD_FIRST_ARGUMENT:
        return term.args[:1]
    if term.op in ("case", "if"):  # Pairs of a test and a result, and then any default.
        return term.args[1::2] + (term.args[-1:] if len(term.args) % 2 else ())
    return term.args if term.op in _DEFAULTS else ()
