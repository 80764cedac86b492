"""The statements that `spark.sql` runs beside queries."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from tailrace.catalog.definitions import SetProperties
from tailrace.errors import QueryError
from tailrace.lexer import SqlError, tokenize
from tailrace.sql.parser import maintenance, queries, row_changes
from tailrace.sql.parser.show import NAMESPACE, describe, show
from tailrace.sql.parser.table_definitions import (
    AlterTable,
    alter_table,
    convert,
    create_table,
    properties,
)
from tailrace.sql.parser.tokens import STATEMENTS, Tokens

Name = tuple[str, ...]
_AFTER_CTES = {("INSERT", "INTO"), ("INSERT", "OVERWRITE"), ("MERGE", "INTO")}
_NAMED_BY_TWO_WORDS = {"ALTER", "ANALYZE", "CACHE", "CREATE", "DESC", "DESCRIBE", "DROP", "REFRESH"}
_NAMED_BY_TWO_WORDS |= {"REPLACE", "SHOW", "UNCACHE", "COMMENT", "CONVERT"}


@dataclass(frozen=True)
class DataSource:
    """`(schema) USING format OPTIONS (...)`"""

    format: str
    schema: str
    options: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class CreateView:
    name: str
    is_global: bool
    replace: bool
    columns: list[str]
    query: str | DataSource


@dataclass(frozen=True)
class SaveView:
    name: Name
    replace: bool
    if_missing: bool
    columns: list[str]
    comment: str | None
    sql: str


@dataclass(frozen=True)
class Cache:
    name: Name
    is_on: bool
    is_lazy: bool = True
    if_exists: bool = False


@dataclass(frozen=True)
class Analyze:
    name: Name


@dataclass(frozen=True)
class DropView:
    name: Name
    if_exists: bool


@dataclass(frozen=True)
class DropTable:
    name: Name
    if_exists: bool
    purge: bool


@dataclass(frozen=True)
class CreateNamespace:
    name: Name
    if_missing: bool
    properties: dict[str, str]


@dataclass(frozen=True)
class AlterNamespace:
    name: Name
    properties: dict[str, str]


@dataclass(frozen=True)
class DropNamespace:
    name: Name
    if_exists: bool
    cascade: bool


@dataclass(frozen=True)
class Use:
    name: Name


@dataclass(frozen=True)
class Refresh:
    name: Name


@dataclass(frozen=True)
class Setting:
    is_reset: bool
    text: str
    """What follows SET or RESET. As in Spark, it need not be made of SQL's tokens."""


def is_query(sql: str) -> bool:
    """True for invalid text too, which the query parser then reports."""
    try:
        if (first := next(tokens := tokenize(sql), None)) and first.key == "WITH":
            return _AFTER_CTES.isdisjoint(pairwise(token.key for token in tokens))
    except SqlError as error:
        raise QueryError(str(error)) from None
    return first is None or first.key not in STATEMENTS


def setting(sql: str) -> Setting | None:
    if (first := next(tokenize(sql))).key not in ("SET", "RESET"):
        return None
    return Setting(first.key == "RESET", sql[first.end :].rstrip("; \t\r\n").lstrip())


def statement(tokens: Tokens) -> object:
    """One of the dataclasses of this module, or of those whose rules it uses."""
    words = [(first := tokens.take()).key]
    if first.key in _NAMED_BY_TWO_WORDS:
        is_long = tokens.at("OR", "REPLACE")
        words += [tokens[n].key for n in range(3 if is_long else 1)]
    if found := first.key in _RULES and _RULES[first.key](tokens):
        return found
    raise SqlError(first.start, f"the statement {' '.join(words)} is not supported.")


def _create(tokens: Tokens) -> object:
    replace = tokens.accept("OR", "REPLACE")
    if tokens.accept("TABLE") or tokens.accept("EXTERNAL", "TABLE"):
        return create_table(tokens, replaces=replace)
    if not replace and tokens.accept_one(NAMESPACE):
        return _create_namespace(tokens)
    if tokens.accept("VIEW"):
        if_missing, parts = tokens.accept("IF", "NOT", "EXISTS"), tokens.dotted()
        return SaveView(parts, replace, if_missing, *_view(tokens))
    is_global = tokens.accept("GLOBAL")
    if not (tokens.accept_one(("TEMP", "TEMPORARY")) and tokens.accept("VIEW")):
        return None
    made = partial(CreateView, name=tokens.name().name, is_global=is_global, replace=replace)
    is_typed = tokens.at("(") and tokens[1].is_name and tokens[2].key not in (",", ")", "COMMENT")
    if is_typed or tokens.at("USING"):
        return made(columns=[], query=_data_source(tokens))
    columns, _, query = _view(tokens)
    return made(columns=columns, query=query)


def _view(tokens: Tokens) -> tuple[list[str], str | None, str]:
    columns, comment = tokens.bracketed(_view_column) if tokens.at("(") else [], _comment(tokens)
    tokens.expect("AS")
    return columns, comment, tokens.written(queries.query)


def _view_column(tokens: Tokens) -> str:
    name = tokens.name().name
    _comment(tokens)
    return name


def _comment(tokens: Tokens) -> str | None:
    return tokens.text() if tokens.accept("COMMENT") else None


def _data_source(tokens: Tokens) -> DataSource:
    schema = ""
    if tokens.at("("):
        count = tokens.after_brackets()
        schema = tokens.written(lambda tokens: [tokens.take() for _ in range(count)])[1:-1]
    tokens.expect("USING")
    name = ".".join(tokens.dotted())
    return DataSource(name, schema, properties(tokens) if tokens.accept("OPTIONS") else {})


def _create_namespace(tokens: Tokens) -> CreateNamespace:
    if_missing, name = tokens.accept("IF", "NOT", "EXISTS"), tokens.dotted()
    given: dict[str, str] = {}
    while word := tokens.accept_one(("COMMENT", "LOCATION", "WITH")):
        if word == "WITH":
            tokens.expect_one(("DBPROPERTIES", "PROPERTIES"))
        given |= properties(tokens) if word == "WITH" else {word.lower(): tokens.text()}
    return CreateNamespace(name, if_missing, given)


def _replace(tokens: Tokens) -> object:
    return tokens.accept("TABLE") and create_table(tokens, replaces=True, may_create=False)


def _alter(tokens: Tokens) -> object:
    if tokens.accept("TABLE"):
        if tokens.at("RECOVER", "PARTITIONS", ahead=_name_length(tokens)):
            return _refresh(tokens, "RECOVER", "PARTITIONS")
        return alter_table(tokens)
    if not tokens.accept_one(NAMESPACE):
        return None
    name = tokens.dotted()
    tokens.expect("SET")
    if tokens.expect_one(("DBPROPERTIES", "PROPERTIES", "LOCATION")) == "LOCATION":
        return AlterNamespace(name, {"location": tokens.text()})
    return AlterNamespace(name, properties(tokens))


def _name_length(tokens: Tokens) -> int:
    length = 1
    while tokens.at(".", ahead=length):
        length += 2
    return length


def _comment_on(tokens: Tokens) -> object:
    if not (kind := tokens.accept("ON") and tokens.accept_one(("TABLE", *NAMESPACE))):
        return None
    name = tokens.dotted()
    tokens.expect("IS")
    text = None if tokens.accept("NULL") else tokens.text()
    if kind == "TABLE":
        return AlterTable(name, [SetProperties({"comment": text})])
    return AlterNamespace(name, {"comment": text or ""})


def _drop(tokens: Tokens) -> object:
    if not (kind := tokens.accept_one(("VIEW", "TABLE", *NAMESPACE))):
        return None
    if_exists, name = tokens.accept("IF", "EXISTS"), tokens.dotted()
    if kind == "VIEW":
        return DropView(name, if_exists)
    if kind == "TABLE":
        return DropTable(name, if_exists, tokens.accept("PURGE"))
    return DropNamespace(name, if_exists, tokens.accept_one(("CASCADE", "RESTRICT")) == "CASCADE")


def _use(tokens: Tokens) -> Use:
    if tokens[1].is_name:
        tokens.accept_one((*NAMESPACE, "CATALOG"))
    return Use(tokens.dotted())


def _refresh(tokens: Tokens, *then: str) -> Refresh:
    name = tokens.dotted()
    tokens.expect(*then)
    return Refresh(name)


def _cache(tokens: Tokens) -> Cache:
    is_lazy = tokens.accept("LAZY")
    tokens.expect("TABLE")
    name = tokens.dotted()
    tokens.refuse("AS SELECT", "SELECT", "OPTIONS")
    return Cache(name, True, is_lazy)


def _uncache(tokens: Tokens) -> Cache:
    tokens.expect("TABLE")
    return Cache(if_exists=tokens.accept("IF", "EXISTS"), name=tokens.dotted(), is_on=False)


def _analyze(tokens: Tokens) -> Analyze | None:
    if not tokens.accept("TABLE"):
        return None
    name = tokens.dotted()
    tokens.expect("COMPUTE", "STATISTICS")
    if tokens.accept("FOR", "COLUMNS"):
        tokens.listed(Tokens.dotted)
    elif not tokens.accept("NOSCAN"):
        tokens.accept("FOR", "ALL", "COLUMNS")
    return Analyze(name)


_RULES: dict[str, Callable[[Tokens], object]] = {
    "CREATE": _create,
    "REPLACE": _replace,
    "ALTER": _alter,
    "COMMENT": _comment_on,
    "DROP": _drop,
    "USE": _use,
    "SHOW": show,
    "DESC": describe,
    "DESCRIBE": describe,
    "REFRESH": lambda tokens: tokens.accept("TABLE") and _refresh(tokens),
    "MSCK": lambda tokens: tokens.accept("REPAIR", "TABLE") and _refresh(tokens),
    "CONVERT": convert,
    "CACHE": _cache,
    "UNCACHE": _uncache,
    "ANALYZE": _analyze,
    "WITH": row_changes.with_ctes,
    "INSERT": row_changes.insert,
    "MERGE": row_changes.merge,
    "UPDATE": row_changes.update,
    "DELETE": row_changes.delete,
    "TRUNCATE": maintenance.truncate,
    "OPTIMIZE": maintenance.optimize,
    "VACUUM": maintenance.vacuum,
    "RESTORE": maintenance.restore,
    "CALL": maintenance.call,
}
