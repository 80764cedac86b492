"""SHOW and DESCRIBE."""

from dataclasses import dataclass

from sqlglot import exp

from tailrace.sql.parser import maintenance, queries
from tailrace.sql.parser.table_definitions import property_key
from tailrace.sql.parser.tokens import Tokens

NAMESPACE = ("DATABASE", "SCHEMA", "NAMESPACE")


@dataclass(frozen=True)
class Show:
    kind: str
    """What is shown, such as `tables` or `extended table`."""
    name: tuple[str, ...] = ()
    pattern: str | None = None
    """For properties, one key."""


@dataclass(frozen=True)
class DescribeQuery:
    query: exp.Expr


def show(tokens: Tokens) -> Show | None:
    if tokens.accept("CURRENT") and tokens.accept_one(NAMESPACE):
        return Show("current namespace")
    if tokens.accept("CREATE", "TABLE"):
        return Show("create table", tokens.dotted())
    if tokens.accept("PARTITIONS"):
        return Show("partitions", tokens.dotted())
    if tokens.accept("TBLPROPERTIES"):
        name = tokens.dotted()
        key = tokens.bracketed(property_key)[0] if tokens.at("(") else None
        return Show("properties", name, key)
    lists = ("TABLES", "VIEWS", "CATALOGS", "COLUMNS", *(f"{word}S" for word in NAMESPACE))
    if not (word := tokens.accept_one(lists)):
        return None
    name = tokens.dotted() if tokens.accept_one(("IN", "FROM")) else ()
    if word == "COLUMNS":
        if not name:
            raise tokens.error("Add IN and the table's name.")
        outer = tokens.dotted() if tokens.accept_one(("IN", "FROM")) else ()
        return Show("columns", (*outer, *name))
    pattern = tokens.text() if tokens.accept("LIKE") or tokens[0].kind == "string" else None
    return Show("namespaces" if word[:-1] in NAMESPACE else word.lower(), name, pattern)


def describe(tokens: Tokens) -> object:
    is_keyword = tokens[1].is_name or tokens[1].kind == "string"
    if is_keyword and tokens.accept("HISTORY"):
        return maintenance.history(tokens)
    if is_keyword and tokens.accept("DETAIL"):
        return maintenance.Detail(maintenance.table_or_path(tokens))
    if is_keyword and tokens[0].key in ("FUNCTION", "PROCEDURE", "CATALOG"):
        return None
    if (is_keyword and tokens.accept("QUERY")) or (
        tokens.starts_query() and not tokens.at("TABLE")
    ):
        return DescribeQuery(queries.query(tokens))
    kind = tokens.accept_one(("TABLE", *NAMESPACE)) if is_keyword else ""
    is_long = tokens[1].is_name and tokens.accept_one(("EXTENDED", "FORMATTED"))
    noun = "namespace" if kind in NAMESPACE else "table"
    return Show(f"extended {noun}" if is_long else noun, tokens.dotted())
