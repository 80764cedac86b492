"""A file source decodes only the struct fields that the query uses."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tailrace.sql.catalog import DeclaredInput

from tests.support.local import launch_of, run

SCHEMA = """n INT, c STRUCT<id: INT, name: STRING, home: STRUCT<city: STRING, zip: INT>>,
    items ARRAY<STRUCT<sku: STRING, price: INT>>"""
ROWS = [
    {
        "n": 1,
        "c": {"id": 1, "name": "a", "home": {"city": "x", "zip": 7}},
        "items": [{"sku": "s", "price": 2}, None, {"sku": None, "price": 3}],
    },
    {"n": 2, "c": {"id": None, "name": "b", "home": None}, "items": []},
    {"n": 3, "c": {"id": 1, "name": None, "home": {"city": None, "zip": 8}}, "items": None},
    {"n": 4, "c": None, "items": [{"sku": "t", "price": None}]},
]
MISFITS = [{"n": 5, "c": {"id": 2, "home": {"zip": "?"}}}, {"n": 6, "c": {"id": 3, "home": 1}}]


def parquet_of(rows):
    pq.write_table(pa.Table.from_pylist(rows), data := io.BytesIO())
    return data.getvalue()


def decoded(spec):
    fields = launch_of(spec).query.sources["t"].request.fields
    return [str(field.type).replace(" ", "").lower() for field in fields if field.type.is_nested]


@pytest.mark.parametrize("form", ["json", "parquet"])
@pytest.mark.parametrize(
    ("sql", "types"),
    [
        ("SELECT c.home.zip, c.name FROM t", ["struct<name:string,home:struct<zip:int>>"]),
        ("SELECT n, c.home IS NULL FROM t", ["struct<home:struct<city:string>>"]),
        ("SELECT c.id, count(*) FROM t GROUP BY 1", ["struct<id:int>"]),
        ("SELECT i.price FROM t LATERAL VIEW explode(items) AS i", ["array<struct<price:int>>"]),
        ("SELECT c.id FROM t UNION ALL SELECT c.home.zip FROM t", None),
        ("SELECT c.id, to_json(c) FROM t", None),
    ],
)
def test_answers_are_those_of_whole_structs(project, monkeypatch, form, sql, types):
    rows = (ROWS + MISFITS) * 300
    project.add(*(rows,) if form == "json" else (parquet_of(ROWS), "a.parquet"))
    source = project.source(SCHEMA, format=form, onBadRecord="permissive")
    spec = project.spec(source, sql, outputMode="update")
    if types:
        assert decoded(spec) == types
    pruned = run(spec).rows()
    monkeypatch.setattr(DeclaredInput, "prunes_fields", False)
    assert pruned == run(spec | {"checkpoint": {"location": str(project.root / "other")}}).rows()


def test_a_bad_field_still_sets_its_record_aside(project):
    project.add(ROWS + MISFITS)
    assert run(project.spec(project.source(SCHEMA), "SELECT n, c.id FROM t")).rows() == [
        (1, 1), (2, None), (3, 1), (4, None),
    ]  # fmt: skip
    assert len(project.dead_letters()) == len(MISFITS)


def test_a_bad_field_still_fills_the_corrupt_record(project):
    project.add(MISFITS[:1])
    source = project.source(f"{SCHEMA}, _corrupt_record STRING", onBadRecord="permissive")
    rows = run(project.spec(source, "SELECT c.id, _corrupt_record FROM t")).rows()
    assert rows == [(2, json.dumps(MISFITS[0]))]


def test_parquet_fields_may_be_absent_dotted_or_in_another_case(project):
    rows = [{"c": {"ID": 1, "a.b": 2, "a": {"b": 3}}, "d": {"old": 1}}, {"c": None, "d": None}]
    project.add(parquet_of(rows), "a.parquet")
    schema = "c STRUCT<id: INT, `a.b`: INT, a: STRUCT<b: INT>, gone: INT>, d STRUCT<new: INT>"
    sql = "SELECT c.id, c.`a.b`, c.gone, d.new, d IS NULL FROM t"
    assert run(project.spec(project.source(schema, format="parquet"), sql)).rows() == [
        (1, 2, None, None, False),
        (None, None, None, None, True),
    ]
