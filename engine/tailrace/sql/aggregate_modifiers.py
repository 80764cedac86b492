"""FILTER and DISTINCT in an aggregate. Both set the arguments of excluded rows to null."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.tree import AggregateCall, Expr, IsFirst, Spelling, call, has_aggregate


def filtered(value: Expr, test: Expr) -> Expr:
    def among_passing(part: Expr) -> Expr | None:
        if not isinstance(part, IsFirst):
            return None
        return replace(part, args=(test, *(_only_if(test, arg) for arg in part.args)))

    def spelling(of: Expr) -> Spelling:
        return Spelling.of("where", [of, test], "{} FILTER (WHERE {})".format)

    return _guarded(value.rewrite(among_passing), test, spelling, "FILTER")


def distinct(value: Expr, args: Sequence[Expr]) -> Expr:
    def spelling(of: Expr) -> Spelling:
        return Spelling.of("distinct", [of], lambda text: text.replace("(", "(DISTINCT ", 1))

    is_first = IsFirst(
        type=dt.BOOLEAN,
        args=tuple(args),
        spelling=Spelling.of("row", args, lambda *parts: ", ".join(parts)),
    )
    return _guarded(value, is_first, spelling, "DISTINCT")


def _only_if(test: Expr, value: Expr) -> Expr:
    return call(value.type, "CASE WHEN $0 THEN $1 END", test, value, lazy=True)


def _guarded(value: Expr, test: Expr, spelling: Callable[[Expr], Spelling], word: str) -> Expr:
    def guard(part: Expr) -> Expr | None:
        if not isinstance(part, AggregateCall):
            return None
        args = tuple(_only_if(test, arg) for arg in part.args)
        return replace(part, args=args, spelling=spelling(part))

    if not has_aggregate(value):
        raise QueryError(f"{word} applies only to an aggregate.")
    written = spelling(value).calling(value.spelling.function, *value.spelling.args)
    return value.rewrite(guard).spelled(written)
