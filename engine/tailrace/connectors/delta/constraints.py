"""A table's CHECK constraints. Only forms with the same meaning in Spark and DuckDB are allowed."""

from functools import lru_cache

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import sqlglot
from sqlglot import exp

from tailrace.connectors.columns import evaluate
from tailrace.errors import BadInput, Refused, excerpt

_PORTABLE = (
    *(exp.Column, exp.Identifier, exp.Literal, exp.Boolean, exp.Null, exp.Paren),
    *(exp.And, exp.Or, exp.Not, exp.Is, exp.In, exp.Between, exp.Like, exp.Coalesce),
    *(exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.NullSafeEQ),
    *(exp.Add, exp.Sub, exp.Mul, exp.Neg, exp.Abs, exp.Length, exp.Case, exp.If),
)


def _is_portable(node: exp.Expr) -> bool:
    if isinstance(node, exp.Cast | exp.DataType):  # As in DATE '2020-01-01'.
        cast = node.find_ancestor(exp.Cast) if isinstance(node, exp.DataType) else node
        return bool(cast and cast.this.is_string and cast.to.is_type("date", "timestamptz"))
    if isinstance(node, exp.Like):  # A backslash escapes only in Spark.
        return bool(node.expression.is_string and "\\" not in node.expression.name)
    return isinstance(node, _PORTABLE)


@lru_cache(256)
def _translated(condition: str) -> tuple[str, frozenset[str]] | None:
    """The condition for DuckDB, and the names in it."""
    try:
        tree = sqlglot.parse_one(condition, "spark")
    except sqlglot.errors.SqlglotError:
        return None
    if not all(map(_is_portable, tree.walk())):
        return None
    names = frozenset(column.parts[0].name.lower() for column in tree.find_all(exp.Column))
    return tree.sql("duckdb", identify=True, comments=False), names


def names_in(name: str, condition: str) -> frozenset[str]:
    if (translated := _translated(condition)) is None:
        raise _cannot_check(name, condition)
    return translated[1]


def enforce_constraint(name: str, condition: str, rows: pa.Table) -> None:
    """Raises if a row violates the condition. In Delta, a null result is a violation too."""
    translated = _translated(condition)
    assert translated
    # DuckDB would narrow a literal to meet a FLOAT, where Spark widens both.
    widened = [c.cast(pa.float64()) if c.type == pa.float32() else c for c in rows.columns]
    try:
        met = evaluate(f"({translated[0]}) IS TRUE", pa.table(widened, rows.column_names))[0]
    except (duckdb.BinderException, duckdb.ParserException, duckdb.CatalogException):
        raise _cannot_check(name, condition) from None
    except duckdb.DataError as error:
        raise BadInput(f"has the constraint {name}, which fails: {excerpt(str(error))}.") from None
    if (index := pc.index(met, False).as_py()) >= 0:
        used = [column for column in rows.column_names if column.lower() in translated[1]]
        row = ", ".join(f"{column} = {excerpt(str(rows[column][index]))}" for column in used)
        raise BadInput(f"has the constraint {name} ({condition}), which a row breaks: {row}.")


def _cannot_check(name: str, condition: str) -> Refused:
    return Refused(
        f"has the constraint {name} ({condition}), which Tailrace cannot check as Spark would. "
        "Write it with comparisons, IN, LIKE and length, or drop it and filter in the query."
    )
