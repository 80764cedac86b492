"""What MySQL's catalog says of a table."""

import re
from collections import defaultdict
from dataclasses import dataclass

import pymysql
from pymysql.constants import ER

from tailrace.connectors.mysql.server import Connection, code_of, quoted
from tailrace.connectors.relational.catalog import Column, Table

_IS_TRANSACTIONAL = """SELECT e.transactions = 'YES' FROM information_schema.tables t
JOIN information_schema.engines e USING (engine) WHERE table_schema = %s AND table_name = %s"""
_REFERRING = """SELECT table_name FROM information_schema.referential_constraints
WHERE unique_constraint_schema = %s AND referenced_table_name = %s
  AND (constraint_schema, table_name) <> (unique_constraint_schema, referenced_table_name)"""


@dataclass(frozen=True)
class MysqlType:
    spelling: str
    is_text: bool

    @property
    def base(self) -> str:
        return re.split(r"\W", self.spelling)[0]

    @property
    def sizes(self) -> list[int]:
        found = re.match(r"\w+\(([0-9,]+)\)", self.spelling)
        return list(map(int, found[1].split(","))) if found else []

    @property
    def width(self) -> int | None:
        has_limit = self.base in ("char", "varchar", "datetime", "timestamp")
        return next(iter(self.sizes), 0) if has_limit else None


MysqlTable = Table[MysqlType]


def describe(connection: Connection, schema: str, name: str) -> MysqlTable | None:
    sql = quoted(schema, name)
    try:
        described = connection.rows(f"SHOW FULL COLUMNS FROM {sql}")
    except pymysql.Error as error:
        if code_of(error) != ER.NO_SUCH_TABLE:
            raise
        return None
    columns = {}
    for column, kind, collation, takes_null, _, default, extra, *_ in described:
        is_generated = bool(re.search("(VIRTUAL|STORED) GENERATED", extra))
        needs_value = takes_null == "NO" and default is None and not extra
        columns[column] = Column(MysqlType(kind, bool(collation)), is_generated, needs_value)
    indexes: dict[str, list[str | None]] = defaultdict(list)
    for _, has_repeats, index, _, column, _, _, prefix, *_ in connection.rows(
        f"SHOW INDEX FROM {sql}"
    ):
        if not int(has_repeats):
            indexes[index].append(None if prefix else column)
    return Table(
        schema=schema,
        name=name,
        sql=sql,
        is_durable=(1,) in connection.rows(_IS_TRANSACTIONAL, schema, name),
        columns=columns,
        unique_keys={frozenset(filter(None, key)): False for key in indexes.values() if all(key)},
    )


def tables_referring_to(connection: Connection, table: MysqlTable) -> list[str]:
    return [name for (name,) in connection.rows(_REFERRING, table.schema, table.name)]
