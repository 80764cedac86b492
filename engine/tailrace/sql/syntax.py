"""Parsing a piece of Spark SQL, and saying where in its text something is."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass
from typing import TypeVar

from sqlglot import exp

from tailrace.errors import QueryError, excerpt
from tailrace.lexer import SqlError
from tailrace.sql import unread
from tailrace.sql.parser import expressions, queries
from tailrace.sql.parser.tokens import MAX_DEPTH, TOO_DEEP, Grammar, Tokens
from tailrace.sql.trees import Pipeline, sql_of

_GRAMMAR = Grammar(
    queries.query, expressions.expression, expressions.named_expression, expressions.value
)
_Parsed = TypeVar("_Parsed")


def trees_in(parsed: object) -> Iterator[exp.Expr]:
    """The tree itself, or those that a statement holds."""
    if isinstance(parsed, exp.Expr):
        yield parsed
    elif is_dataclass(parsed):
        yield from trees_in(vars(parsed))
    elif isinstance(parsed, dict | list | tuple):
        for part in parsed.values() if isinstance(parsed, dict) else parsed:
            yield from trees_in(part)


class PlacedError(QueryError):
    """An error that already has its place in the SQL."""


class SqlText:
    """The SQL in one field of the manifest."""

    def __init__(self, field: str, sql: str) -> None:
        self.field, self.sql = field, sql

    def query(self, texts: Mapping[str, str] = {}) -> exp.Expr:
        """`texts` has the parameters that are strings, by name or by position."""
        return self.parsed(queries.query, texts)

    def expression(self) -> exp.Expr:
        return self.parsed(expressions.named_expression, {})

    def parsed(self, rule: Callable[[Tokens], _Parsed], texts: Mapping[str, str]) -> _Parsed:
        try:
            result = rule(tokens := Tokens(self.sql, texts, _GRAMMAR))
            is_ended = tokens.at(";")
            while tokens.accept(";"):
                pass
            if tokens[0].kind != "end":
                raise tokens.error("The text must hold one statement." if is_ended else "")
        except SqlError as error:
            raise PlacedError(str(error), place=self._place_of(error.offset)) from None
        except RecursionError:
            raise self.too_deep() from None
        for tree in trees_in(result):
            self._require_shallow(tree)
            unread.track_reads(tree)
        return result

    def require_read(self, tree: exp.Expr) -> None:
        """Refuse any part of a planned tree that planning did not look at."""
        for node, key in unread.unread(tree):
            value = dict(node.args)[key]
            part = value[0] if isinstance(value, list) else value
            if key == "this":
                raise self.unsupported(node, f"{excerpt(sql_of(node))} in this place")
            what = f"{key.strip('_').upper()} in {excerpt(sql_of(node))}"
            raise self.unsupported(part if isinstance(part, exp.Expr) else node, what)

    def offset(self, node: exp.Expr) -> int:
        starts = [each.meta["start"] for each in node.walk() if "start" in each.meta]
        return min(starts) if starts else self.offset(node.parent) if node.parent else 0

    def place(self, node: exp.Expr) -> str:
        return self._place_of(self.offset(node))

    def _place_of(self, offset: int) -> str:
        line = self.sql.count("\n", 0, offset) + 1
        column = offset - self.sql.rfind("\n", 0, offset)
        return f"{self.field}, line {line}, column {column}"

    @contextmanager
    def at(self, node: exp.Expr) -> Iterator[None]:
        """Adds the node's place to any error from the block that has none."""
        try:
            yield
        except PlacedError:
            raise
        except QueryError as error:
            raise self.error(node, str(error)) from None

    def error(self, node: exp.Expr, message: str) -> PlacedError:
        return PlacedError(message, place=self.place(node))

    def unsupported(self, node: exp.Expr, what: str = "") -> PlacedError:
        return self.error(node, f"{what or excerpt(sql_of(node))} is not supported.")

    def _require_shallow(self, tree: exp.Expr) -> None:
        waiting = [(tree, 0)]
        while waiting:
            node, depth = waiting.pop()
            if depth > MAX_DEPTH:
                raise self.too_deep()
            is_chain = isinstance(node, exp.And | exp.Or | exp.Union)
            step = len(node.args["expressions"]) if isinstance(node, Pipeline) else 1
            for child in node.iter_expressions():
                waiting.append(
                    (child, depth + (0 if is_chain and type(child) is type(node) else step))
                )

    def too_deep(self) -> PlacedError:
        return PlacedError(TOO_DEEP, place=self.field)
