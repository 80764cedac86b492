"""The parsers of types and of statements other than queries."""

import random

import pytest
from tailrace import QueryError
from tailrace import datatypes as dt
from tailrace.datatypes.ddl import as_ddl, parse_schema, parse_type
from tailrace.sql.parser import statements
from tailrace.sql.parser.show import Show
from tailrace.sql.parser.statements import CreateView, DropView, Setting
from tailrace.sql.syntax import SqlText

LEAVES = [dt.INT, dt.STRING, dt.TIMESTAMP_NTZ, dt.decimal(7, 2), dt.time_of_day(3), dt.VARIANT]
LEAVES += [dt.MONTHS, dt.day_time(), dt.CALENDAR_INTERVAL]
NAMES = ["a", "2024", "select", "a b", "`", "x'y", "--", "/*", "é>", "interval"]


def random_type(chance, depth=3):
    kind = chance.choice(["array", "map", "struct", "leaf"]) if depth else "leaf"
    parts = [random_type(chance, depth - 1) for _ in range(2)] if kind != "leaf" else []
    if kind == "struct":
        return dt.struct_of(map(dt.Field, chance.sample(NAMES, 2), parts))
    if kind == "leaf":
        return chance.choice(LEAVES)
    return dt.array_of(parts[0]) if kind == "array" else dt.map_of(*parts)


def test_a_schema_and_a_cast_read_a_type_alike(request):
    chance = random.Random(request.config.getoption("--seed"))
    for kind in (random_type(chance) for _ in range(200)):
        schema = as_ddl([dt.Field("c", kind)])
        assert parse_schema(schema, computed=True) == (dt.Field("c", kind),)
        written = schema.removeprefix("`c` ")
        assert parse_type(written, computed=True) == kind
        assert SqlText("sql", f"CAST(x AS {written})").expression().to.meta["type"] == kind


def test_a_schema_may_have_comments_and_names_that_are_numbers():
    text = '2024 INT COMMENT "it\'s", -- Why.\n 1d TIMESTAMP WITHOUT TIME ZONE NOT NULL'
    assert parse_schema(text) == (dt.Field("2024", dt.INT), dt.Field("1d", dt.TIMESTAMP_NTZ))


def statement(sql):
    if statements.is_query(sql):
        return None
    return statements.setting(sql) or SqlText("sql", sql).parsed(statements.statement, {})


@pytest.mark.parametrize(
    ("sql", "parsed"),
    [
        (
            "/* /* */ */ create or replace global temp view `a b`(`c,d`, /* ) */ e)as(select 1)",
            CreateView(
                name="a b", is_global=True, replace=True, columns=["c,d", "e"], query="(select 1)"
            ),
        ),
        ("DROP -- Why.\nVIEW IF EXISTS global_temp.v;;", DropView(("global_temp", "v"), True)),
        ('SHOW VIEWS IN global_temp LIKE "a*"', Show("views", ("global_temp",), "a*")),
        ("SHOW TABLES 'a*'", Show("tables", (), "a*")),
        ("DESC TABLE table", Show("table", ("table",))),
        ("DESC table", Show("table", ("table",))),
        ("SET a.b = it's;", Setting(False, "a.b = it's")),
        ("-- DROP VIEW v\nSELECT 1", None),
    ],
)
def test_a_statement_is_parsed(sql, parsed):
    assert statement(sql) == parsed


@pytest.mark.parametrize(
    ("sql", "problem"),
    [
        ("CREATE OR REPLACE FUNCTION f() RETURN 1", "CREATE OR REPLACE FUNCTION is not supported"),
        ("DROP VIEW v CASCADE", "syntax error at 'CASCADE'"),
        ("DESCRIBE FUNCTION abs", "DESCRIBE FUNCTION is not supported"),
        ("DROP VIEW 'v", "a quote that is never closed"),
        ("CREATE TEMP VIEW v () AS SELECT 1", r"syntax error at '\)'"),
    ],
)
def test_another_statement_is_refused(sql, problem):
    with pytest.raises(QueryError, match=problem):
        statement(sql)
