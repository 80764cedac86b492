"""CREATE TABLE and ALTER TABLE."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from sqlglot import exp

from tailrace.catalog import definitions as d
from tailrace.catalog.definitions import Change, ColumnDefinition, PartitionField
from tailrace.datatypes import Type
from tailrace.sql.parser import constants, expressions, queries
from tailrace.sql.parser.tokens import Tokens

_TIME_TRANSFORMS = {
    **{unit + end: unit for unit in ("year", "month", "day", "hour") for end in ("", "s")},
    "date": "day",
    "date_hour": "hour",
}


@dataclass(kw_only=True)
class CreateTable:
    name: tuple[str, ...]
    may_create: bool = True
    """False for REPLACE TABLE."""
    replaces: bool = False
    if_missing: bool = False
    format: str | None = None
    location: str | None = None
    columns: list[ColumnDefinition] = field(default_factory=list)
    partitioning: list[PartitionField] = field(default_factory=list)
    properties: dict[str, str] = field(default_factory=dict)
    options: dict[str, str] = field(default_factory=dict)
    comment: str | None = None
    like: tuple[str, ...] | None = None
    query: exp.Expr | None = None


@dataclass(frozen=True)
class AlterTable:
    name: tuple[str, ...]
    changes: list[Change]
    is_lenient: bool = False
    """With IF EXISTS, a column or constraint that is missing need not be dropped."""


@dataclass(frozen=True)
class RenameTable:
    name: tuple[str, ...]
    new_name: tuple[str, ...]


@dataclass(frozen=True)
class Convert:
    table: tuple[str, ...]
    partitioning: list[ColumnDefinition]


def convert(tokens: Tokens) -> Convert:
    tokens.expect("TO", "DELTA")
    table = tokens.dotted()
    tokens.accept("NO", "STATISTICS")
    return Convert(table, tokens.bracketed(column) if tokens.accept("PARTITIONED", "BY") else [])


def create_table(tokens: Tokens, *, replaces: bool, may_create: bool = True) -> CreateTable:
    """From after the word TABLE."""
    if_missing = not replaces and tokens.accept("IF", "NOT", "EXISTS")
    table = CreateTable(
        name=tokens.dotted(), may_create=may_create, replaces=replaces, if_missing=if_missing
    )
    tokens.refuse("SHALLOW CLONE", "DEEP CLONE", "CLONE")
    if tokens.accept("LIKE"):
        table.like = tokens.dotted()
    elif tokens.at("(") and not tokens.starts_query(1):
        table.columns = tokens.bracketed(column)
    while _clause(tokens, table):
        pass
    if tokens.accept("AS") or tokens.starts_query() or tokens.at("("):
        if table.columns:
            raise tokens.error("A table that is made AS SELECT takes its columns from the query.")
        table.query = queries.query(tokens)
    return table


def _clause(tokens: Tokens, table: CreateTable) -> bool:
    tokens.refuse("CLUSTERED BY", "CLUSTER BY", "ROW FORMAT", "STORED BY", "DEFAULT COLLATION")
    if tokens.accept("USING") or tokens.accept("STORED", "AS"):
        table.format = ".".join(tokens.dotted()).lower()
    elif tokens.accept("OPTIONS"):
        table.options |= properties(tokens)
    elif tokens.accept("TBLPROPERTIES"):
        table.properties |= properties(tokens)
    elif tokens.accept("COMMENT"):
        table.comment = tokens.text()
    elif tokens.accept("LOCATION"):
        table.location = tokens.text()
    elif tokens.accept("PARTITIONED", "BY"):
        for item in tokens.bracketed(_partition_item):
            if isinstance(item, ColumnDefinition):
                table.columns.append(item)
                item = PartitionField(item.name)
            table.partitioning.append(item)
    else:
        return False
    return True


def _partition_item(tokens: Tokens) -> PartitionField | ColumnDefinition:
    return column(tokens) if tokens[1].is_name else partition_field(tokens)


def partition_field(tokens: Tokens) -> PartitionField:
    if not tokens.at("(", ahead=1):
        return PartitionField(".".join(tokens.dotted()))
    name = tokens.name().name
    given = tokens.bracketed(lambda t: t.take().text if t[0].kind == "number" else t.dotted())
    sizes = [int(each) for each in given if isinstance(each, str) and each.isdecimal()]
    columns = [".".join(each) for each in given if isinstance(each, tuple)]
    if len(given) > len(sizes) + len(columns) or not (found := transform(name, columns, sizes)):
        raise tokens.unsupported(f"the partition transform {name}, with these arguments,")
    return found


def transform(name: str, columns: list[str], sizes: list[int]) -> PartitionField | None:
    match name.lower(), columns, sizes:
        case "bucket" | "truncate" as kind, [only], [size] if size > 0:
            return PartitionField(only, kind, size)
        case "identity", [only], []:
            return PartitionField(only)
        case kind, [only], [] if kind in _TIME_TRANSFORMS:
            return PartitionField(only, _TIME_TRANSFORMS[kind])
    return None


def column(tokens: Tokens) -> ColumnDefinition:
    if tokens[1].key in ("KEY", "(") or tokens.at("CHECK", ahead=2):
        tokens.refuse("PRIMARY KEY", "FOREIGN KEY", "UNIQUE (", "CHECK (", "CONSTRAINT")
    return _described(tokens, tokens.name().name)


def _described(tokens: Tokens, name: str) -> ColumnDefinition:
    made = ColumnDefinition(name, _type(tokens))
    while True:
        tokens.refuse("DEFAULT", "PRIMARY KEY", "UNIQUE", "REFERENCES", "CHECK (", "CONSTRAINT")
        tokens.refuse("GENERATED ALWAYS AS IDENTITY", "GENERATED BY DEFAULT AS IDENTITY")
        if tokens.accept("NOT", "NULL"):
            made = replace(made, nullable=False)
        elif tokens.accept("COMMENT"):
            made = replace(made, comment=tokens.text())
        elif tokens.accept("GENERATED", "ALWAYS", "AS"):
            made = replace(made, generated=_bracketed_sql(tokens))
        else:
            return made


def _type(tokens: Tokens) -> Type:
    if tokens.at("CHAR", "("):
        raise tokens.unsupported("CHAR, which unlike STRING and VARCHAR pads its values,")
    kind: Type = constants.data_type(tokens).meta["type"]
    return kind


def _bracketed_sql(tokens: Tokens) -> str:
    tokens.expect("(")
    text = tokens.written(expressions.expression)
    tokens.expect(")")
    return text


def properties(tokens: Tokens) -> dict[str, str]:
    def pair(tokens: Tokens) -> tuple[str, str]:
        key = property_key(tokens)
        tokens.accept("=")
        sign = "-" if tokens[1].kind == "number" and tokens.accept("-") else ""
        if word := tokens.accept_one(("TRUE", "FALSE")):
            return key, word.lower()
        if tokens[0].kind not in ("string", "number"):
            raise tokens.error(f"{key} needs a value.")
        return key, sign + tokens.take().text

    return dict(tokens.bracketed(pair))


def property_key(tokens: Tokens) -> str:
    return tokens.take().text if tokens[0].kind == "string" else ".".join(tokens.dotted())


def alter_table(tokens: Tokens) -> AlterTable | RenameTable:
    """From after the word TABLE."""
    name = tokens.dotted()
    if tokens.accept("RENAME", "TO"):
        return RenameTable(name, tokens.dotted())
    is_lenient = tokens.at("DROP") and tokens.at("IF", "EXISTS", ahead=2)
    return AlterTable(name, list(_changes(tokens)), is_lenient)


def _changes(tokens: Tokens) -> Iterator[Change]:
    if tokens.accept("SET", "TBLPROPERTIES"):
        yield d.SetProperties(properties(tokens))
    elif tokens.accept("UNSET", "TBLPROPERTIES"):
        tokens.accept("IF", "EXISTS")
        yield d.SetProperties(dict.fromkeys(tokens.bracketed(property_key)))
    elif tokens.accept("ADD", "CONSTRAINT"):
        name = tokens.name().name
        tokens.refuse("PRIMARY KEY", "FOREIGN KEY", "UNIQUE")
        tokens.expect("CHECK")
        yield d.SetConstraint(name, _bracketed_sql(tokens))
    elif tokens.accept("DROP", "CONSTRAINT"):
        tokens.accept("IF", "EXISTS")
        yield d.SetConstraint(tokens.name().name, None)
    elif tokens[0].key in ("ADD", "DROP") and tokens.at("PARTITION", "FIELD", ahead=1):
        is_dropped = tokens.take().key == "DROP"
        tokens.expect("PARTITION", "FIELD")
        yield d.SetPartitionField(partition_field(tokens), is_dropped)
    elif tokens.accept("ADD", "COLUMNS") or tokens.accept("ADD", "COLUMN"):
        lists = tokens.bracketed(_added) if tokens.at("(") else tokens.listed(_added)
        yield from (change for changes in lists for change in changes)
    elif tokens.accept("DROP", "COLUMNS") or tokens.accept("DROP", "COLUMN"):
        tokens.accept("IF", "EXISTS")
        paths = tokens.bracketed(Tokens.dotted) if tokens.at("(") else tokens.listed(Tokens.dotted)
        yield from map(d.DropColumn, paths)
    elif tokens.accept("RENAME", "COLUMN"):
        path = tokens.dotted()
        tokens.expect("TO")
        yield d.RenameColumn(path, tokens.name().name)
    elif tokens.accept_one(("ALTER", "CHANGE")):
        tokens.accept("COLUMN")
        is_restated = tokens[0].text.lower() == tokens[1].text.lower() not in ("type", "comment")
        yield from _restated(tokens) if is_restated else tokens.listed(_altered)
    else:
        raise tokens.unsupported(f"ALTER TABLE with {tokens[0].key} {tokens[1].key}".strip())


def _added(tokens: Tokens) -> list[Change]:
    path = tokens.dotted()
    added = d.AddColumn(_described(tokens, path[-1]), path[:-1])
    return [added, moved] if (moved := _moved(tokens, path)) else [added]


def _moved(tokens: Tokens, path: d.Path) -> d.MoveColumn | None:
    if word := tokens.accept_one(("FIRST", "AFTER")):
        return d.MoveColumn(path, tokens.name().name if word == "AFTER" else None)
    return None


def _restated(tokens: Tokens) -> list[Change]:
    """Hive's form, in which the name comes twice, and then the type."""
    path = (tokens.take().text,)
    tokens.take()
    kind, comment = _type(tokens), tokens.text() if tokens.accept("COMMENT") else None
    altered = d.AlterColumn(path, type=kind, comment=comment)
    return [altered, moved] if (moved := _moved(tokens, path)) else [altered]


def _altered(tokens: Tokens) -> Change:
    path = tokens.dotted()
    if tokens.accept("TYPE"):
        return d.AlterColumn(path, type=_type(tokens))
    if tokens.accept("COMMENT"):
        return d.AlterColumn(path, comment=tokens.text())
    if tokens[0].key in ("SET", "DROP") and tokens.at("NOT", "NULL", ahead=1):
        is_nullable = tokens.take().key == "DROP"
        tokens.expect("NOT", "NULL")
        return d.AlterColumn(path, nullable=is_nullable)
    if moved := _moved(tokens, path):
        return moved
    raise tokens.unsupported("ALTER COLUMN other than TYPE, COMMENT, FIRST, AFTER or NOT NULL")
