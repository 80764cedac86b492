"""The statements that look after a table: OPTIMIZE, VACUUM, RESTORE and the like."""

import re
from dataclasses import dataclass

from sqlglot import exp

from tailrace.sql.parser import expressions, relations
from tailrace.sql.parser.row_changes import after, partition_values
from tailrace.sql.parser.tokens import Tokens


@dataclass(frozen=True)
class Optimize:
    table: tuple[str, ...]
    where: exp.Expr | None
    zorder_by: list[str]


@dataclass(frozen=True)
class Vacuum:
    table: tuple[str, ...]
    retain_hours: float | None
    dry_run: bool


@dataclass(frozen=True)
class Restore:
    table: tuple[str, ...]
    to: exp.Version


@dataclass(frozen=True)
class History:
    table: tuple[str, ...]
    limit: int | None


@dataclass(frozen=True)
class Detail:
    table: tuple[str, ...]


@dataclass(frozen=True)
class Truncate:
    table: tuple[str, ...]
    partition: dict[str, exp.Expr | None]


@dataclass(frozen=True)
class Call:
    """One of Iceberg's procedures."""

    name: tuple[str, ...]
    arguments: list[tuple[str | None, exp.Expr]]


def table_or_path(tokens: Tokens) -> tuple[str, ...]:
    return ("delta", tokens.text()) if tokens[0].kind == "string" else tokens.dotted()


def optimize(tokens: Tokens) -> Optimize:
    table, where, columns = table_or_path(tokens), after(tokens, "WHERE"), []
    if tokens.accept("ZORDER", "BY"):
        columns = (tokens.bracketed if tokens.at("(") else tokens.listed)(Tokens.dotted)
    return Optimize(table, where, [".".join(each) for each in columns])


def vacuum(tokens: Tokens) -> Vacuum:
    table, hours, dry_run = table_or_path(tokens), None, False
    tokens.refuse("USING INVENTORY")
    while word := tokens.accept_one(("RETAIN", "DRY", "FULL", "LITE")):
        if word == "RETAIN":
            hours = _number(tokens)
            tokens.expect("HOURS")
        elif word == "DRY":
            tokens.expect("RUN")
            dry_run = True
    return Vacuum(table, hours, dry_run)


def restore(tokens: Tokens) -> Restore:
    if tokens[1].key not in ("TO", "."):
        tokens.accept("TABLE")
    table = tokens.dotted()
    tokens.accept("TO")
    if not (to := relations.time_travel(tokens)):
        raise tokens.error("Add TO VERSION AS OF, or TO TIMESTAMP AS OF.")
    return Restore(table, to)


def history(tokens: Tokens) -> History:
    return History(table_or_path(tokens), int(_number(tokens)) if tokens.accept("LIMIT") else None)


def truncate(tokens: Tokens) -> Truncate:
    tokens.expect("TABLE")
    return Truncate(tokens.dotted(), partition_values(tokens))


def call(tokens: Tokens) -> Call:
    def argument(tokens: Tokens) -> tuple[str | None, exp.Expr]:
        name = tokens.name().name.lower() if tokens.at("=>", ahead=1) else None
        tokens.accept("=>")
        return name, expressions.expression(tokens)

    return Call(tokens.dotted(), tokens.bracketed(argument, or_none=True))


def _number(tokens: Tokens) -> float:
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]*)?", tokens[0].text) or tokens[0].kind != "number":
        raise tokens.error("A number from 0 up is needed there.")
    return float(tokens.take().text)
