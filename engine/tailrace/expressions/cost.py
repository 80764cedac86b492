"""Which expressions are worth computing only once, and which of their parts are sure to be."""

import re
from collections.abc import Iterator
from functools import lru_cache

from tailrace.expressions.simplify import simplified
from tailrace.expressions.tree import AggregateCall, Call, Expr, Lambda

_COSTLY = re.compile(r"regexp_|string_split|str[fp]time|json_|md5|sha\d|\blambda\b")
_CONDITIONAL = re.compile(r"(?i)\b(CASE|coalesce|ifnull|AND|OR|if|lambda)\b")
_GUARDED = re.compile(r"(?i)\b(TRY|FILTER) ?\(")
_SLOT = re.compile(r"\$(\d+)")


def is_costly(value: Expr) -> bool:
    """Whether any part of it calls Python, loops over an array, or parses or hashes text."""
    return any(map(_is_costly_itself, value.walk()))


def is_costly_call(value: Expr) -> bool:
    """Whether it is a function as the user wrote it, and is costly whatever its arguments are."""
    return isinstance(value, Call) and bool(value.spelling.function) and _has_costly_body(value)


def _has_costly_body(value: Expr) -> bool:
    inner = (arg for arg in value.args if not arg.spelling.function)
    return _is_costly_itself(value) or any(map(_has_costly_body, inner))


def _is_costly_itself(part: Expr) -> bool:
    if isinstance(part, Call):
        return bool(part.kernel) or _is_costly_sql(part.template)
    return isinstance(part, Lambda)


@lru_cache(4096)
def _is_costly_sql(template: str) -> bool:
    return bool(_COSTLY.search(template))


def calls_of(value: Expr, *, is_certain: bool = True) -> Iterator[tuple[Call, bool]]:
    """The calls outside lambdas, innermost first. Each comes with whether it is made for every row
    and its errors fail the query."""
    if not isinstance(value := simplified(value), Call | AggregateCall):
        return
    template = value.template if isinstance(value, Call) else value.partial
    certain = _certain_slots(template, isinstance(value, Call) and value.lazy)
    for n, arg in enumerate(value.args):
        yield from calls_of(arg, is_certain=is_certain and n in certain)
    if isinstance(value, Call):
        yield value, is_certain


@lru_cache(4096)
def _certain_slots(template: str, is_lazy: bool) -> frozenset[int]:
    slots = [] if _GUARDED.search(template) else list(map(int, _SLOT.findall(template)))
    found = frozenset(slots[:1] if _CONDITIONAL.search(template) else slots)
    return found & {0} if is_lazy else found
