"""A call such as from_json is made once, for the fields in use, and no answer changes."""

import json
import math
import random
from contextlib import contextmanager

import pyarrow as pa
import pytest
from tailrace import QueryError, native
from tailrace.dataflow.steps import DecodeStep
from tailrace.datatypes import struct_of, utf8
from tailrace.executor import batch
from tailrace.expressions.decoding import decode_rows
from tailrace.expressions.functions import apply, strings
from tailrace.expressions.functions.json_decoder import JsonDecoder
from tailrace.expressions.tree import literal
from tailrace.formats import json as json_format
from tailrace.formats.json.scanned import Block
from tailrace.sql import compiler

from tests.support.local import Project, launch_of, run
from tests.unit.test_json_decoders import assert_same, make_records

ORDER = (
    "id INT, kind STRING, at TIMESTAMP, who STRUCT<name:STRING,home:STRUCT<city:STRING,zip:INT>>, "
    "items ARRAY<STRUCT<sku:STRING,price:DECIMAL(6,2)>>, body STRING"
)
PARSED = f"(SELECT from_json(CAST(value AS STRING), '{ORDER}') e, value FROM t)"
STRICT = f"from_json(value, '{ORDER}', map('mode', 'FAILFAST'))"
BAD = [b'{"id":1,"kind":"a', b'{"id":"x","kind":"a"}', b"{'id':7,'kind':'a'}", b" ", b"null"]
BAD += [b'{"id":8,"kind":"a","who":{"name":"\xff"}}', b'{"kind":"\\u0061","who":3,"items":[1]}']


def order(n):
    row = {"id": n, "kind": "abc"[n % 3], "at": f"2024-03-01T12:{n // 60:02}:{n % 60:02}Z"}
    row["who"] = (n % 7 and {"name": f"é{n % 5}", "home": {"city": "xy"[n % 2], "zip": n}}) or None
    row["items"] = [{"sku": f"s{k}", "price": k + 0.25} for k in range(n % 4)]
    return json.dumps(row | {"body": json.dumps({"n": n % 9})}).encode()


@pytest.fixture(autouse=True)
def scanning_whatever_the_size(monkeypatch):
    monkeypatch.setattr(json_format, "FEW_BYTES", 0)
    monkeypatch.setattr(native, "WORTH_COMPILING_BYTES", 0)


@contextmanager
def plainly():
    """Each call stays in its statement, and Python decodes each record."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiler, "with_calls_made_once", lambda plan: plan)
        patch.setattr(JsonDecoder, "_plain", lambda *_: [])
        patch.setattr(native, "WORTH_COMPILING_BYTES", math.inf)
        yield


def spec_of(folder, sql, source=None, **options):
    project = Project(folder)
    project.add(b"\n".join([*map(order, range(500)), *BAD, *map(order, range(500, 900)), b""]))
    text = project.source("value STRING", format="text", onBadRecord="permissive")
    return project.spec(text | (source or {}), sql, **options)


def decoded_types(query):
    steps = (step for step in query.launch.query.steps if isinstance(step, DecodeStep))
    return [str(step.program.decoder.result) for step in steps]


def rows_of(query):
    return query.table().to_pylist()


@pytest.mark.parametrize(
    ("sql", "types"),
    [
        (
            f"SELECT id, who.home.city FROM (SELECT e.* FROM {PARSED}) WHERE kind = 'a'",
            ["struct<id:int,kind:string,who:struct<home:struct<city:string>>>"],
        ),
        (
            f"SELECT e.who, length(value) FROM {PARSED} WHERE e.kind IN ('a', 'b') AND e.id > 3",
            ["struct<id:int,kind:string,who:struct<name:string,home:struct<city:string,zip:int>>>"],
        ),
        (
            f"SELECT e IS NULL, e.who IS NULL, size(e.items) FROM {PARSED}",
            ["struct<who:struct<name:string>,items:array<struct<sku:string>>>"],
        ),
        (
            f"SELECT e.id, i.price FROM {PARSED} LATERAL VIEW explode(e.items) AS i",
            ["struct<id:int,items:array<struct<price:decimal(6,2)>>>"],
        ),
        (
            f"SELECT from_json(e.body, 'n INT, m INT').n FROM {PARSED} WHERE length(value) > 150",
            ["struct<body:string>", "struct<n:int>"],
        ),
        (
            f"SELECT e.id FROM {PARSED} WHERE e.kind = 'a' UNION ALL SELECT e.id FROM {PARSED}",
            ["struct<id:int,kind:string>"],
        ),
        (
            f"WITH p AS {PARSED} SELECT e.id, value FROM p WHERE e.kind = 'a' UNION ALL "
            "SELECT e.who.home.zip, '' FROM p WHERE e.kind = 'b'",
            ["struct<id:int,kind:string,who:struct<home:struct<zip:int>>>"],
        ),
        (
            "SELECT get_json_object(value, '$.items[*].price'), a, b FROM t "
            "LATERAL VIEW json_tuple(value, 'kind', 'who') AS a, b WHERE a IN ('a', 'b')",
            ['struct<["items", null, "price"]:string,"kind":string,"who":string>'],
        ),
        (
            "SELECT r.b FROM (SELECT from_csv(value, 'a INT, b STRING, c INT') r FROM t) "
            "WHERE r.a IS NULL",
            ["struct<a:int,b:string>"],
        ),
        (
            "SELECT e.bad FROM (SELECT from_json(value, 'id INT, bad STRING', "
            "map('columnNameOfCorruptRecord', 'bad')) e FROM t) WHERE e.bad IS NOT NULL",
            ["struct<id:int,bad:string>"],
        ),
        ("SELECT from_json(value, 'MAP<STRING,STRING>')['kind'] FROM t", ["map<string,string>"]),
        (
            f"SELECT x.id, name FROM (SELECT e AS x FROM {PARSED}) "
            "JOIN VALUES ('a', 'A') AS k(kind, name) ON x.kind = k.kind",
            ["struct<id:int,kind:string>"],
        ),
        (f"SELECT IF(value LIKE '%\"body%', {STRICT}.id, 0) FROM t", []),
        ("SELECT transform(array(value), v -> from_json(v, 'id INT').id) FROM t", []),
    ],
)
def test_a_record_is_decoded_once_for_the_fields_in_use(tmp_path, sql, types):
    query = run(spec_of(tmp_path / "ours", sql), executors=1)
    with plainly():
        plain = run(spec_of(tmp_path / "plain", sql), executors=1)
    assert decoded_types(query) == types
    assert rows_of(query) == rows_of(plain) != []


def test_the_decoder_leaves_out_rows_that_a_filter_would_remove(tmp_path):
    query = run(spec_of(tmp_path, f"SELECT e.id FROM {PARSED} WHERE e.kind = 'a'"), executors=1)
    assert len(query.rows()) == 304
    assert query.progress.steps["out:memory"].rows_in < 310


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT window(at, '1 minute').start, e.who.name, count(*) FROM t WHERE e.kind = 'a' "
        "GROUP BY window(at, '1 minute'), 2",
        "SELECT a.e.id, b.e.who FROM t a JOIN t b ON a.e.id = b.e.id AND a.at = b.at",
    ],
)
def test_the_watermark_and_the_state_are_as_without_the_step(tmp_path, sql):
    source = {"computed": {"e": f"from_json(value, '{ORDER}')", "at": "e.at"}}
    source["watermark"] = {"column": "at", "delay": "10 seconds"}
    query = run(spec_of(tmp_path / "ours", sql, source))
    with plainly():
        plain = run(spec_of(tmp_path / "plain", sql, source))
    assert decoded_types(query)
    assert sorted(map(str, rows_of(query))) == sorted(map(str, rows_of(plain))) != []
    assert query.launch.query.state_schema == plain.launch.query.state_schema
    assert query.progress.watermark_ms == plain.progress.watermark_ms


def test_a_checkpoint_from_a_plan_without_the_step_is_continued(tmp_path):
    sql = f"SELECT e.kind, count(*) FROM {PARSED} WHERE e.id > 9 GROUP BY 1"
    spec = spec_of(tmp_path, sql, outputMode="complete")
    with plainly():
        run(spec)
    (tmp_path / "in" / "more.json").write_bytes(order(12) + b"\n")
    assert run(spec).rows() == [("a", 297), ("b", 297), ("c", 297)]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT e.id FROM (SELECT {} e, value FROM t) WHERE contains(value, 'body') AND e.id >= 0",
        "SELECT e.id FROM (SELECT {} e, value FROM t) WHERE contains(value, 'body')",
        "SELECT id FROM (SELECT e.id + 0 id, value FROM (SELECT {} e, value FROM t), VALUES (1)) "
        "WHERE contains(value, 'body') AND id >= 0",
    ],
)
def test_failfast_sees_only_the_rows_that_pass_earlier_conditions(tmp_path, sql):
    assert len(run(spec_of(tmp_path / "a", sql.format(STRICT))).rows()) == 900
    with pytest.raises(QueryError, match="MALFORMED_RECORD_IN_PARSING") as raised:
        run(spec_of(tmp_path / "b", sql.format(STRICT).replace("'body'", "'id'")))
    assert "kind" not in raised.value.public


def test_decoding_is_not_taken_for_the_users_python(tmp_path):
    assert not launch_of(spec_of(tmp_path, f"SELECT e.id FROM {PARSED}")).query.runs_user_code


@pytest.mark.parametrize("shape", ["{}", "ARRAY<{}>", "MAP<STRING,{}>"])
def test_the_fast_decoders_give_what_python_gives(shape):
    chance, around = random.Random(5), {"{}": b"%b", "A": b" [%b] ", "M": b'{"k":%b}'}
    for _ in range(100):
        clean, odd, request = make_records(chance, 40)
        if not request.fields:
            continue
        schema = literal(shape.format(struct_of(request.fields)))
        decoder = apply("from_json", literal(""), schema).decoder
        written = [around.get(shape[0], b"%b") % each for each in [*clean, *odd]]
        records = pa.array([b"before", *written, None, b"", b"[]", b"1", clean[0]])[1:]
        with plainly():
            expected = pa.table([decode_rows(decoder, records)[0]], "v").flatten()
        for column in (records, utf8.escaped(records.view(pa.string()))):
            assert_same(pa.table([decode_rows(decoder, column)[0]], "v").flatten(), expected, odd)


def test_the_scanner_knows_utf8_as_python_does():
    chance = random.Random(6)
    edges = b"a\x7f\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xdf\xe0\xec\xed\xef\xf0\xf3\xf4\xf5"
    records = [
        b"x" * chance.choice([0, 31, 33]) + bytes(chance.choices(edges, k=chance.randint(1, 4)))
        for _ in range(30_000)
    ]
    expected = [record.decode(errors="ignore").encode() != record for record in records]
    assert Block.of_column(pa.array(records)).not_utf8().tolist() == expected


def test_a_field_that_does_not_fit_needs_no_python():
    schema = literal("n INT, at TIMESTAMP, s STRUCT<b:BOOLEAN>, text STRING")
    record = b'{"n": "1", "at": "soon", "s": {"b": 1}, "text": {"x": [1.50, "\\u00e9"]}}'
    decoder = apply("from_json", literal(""), schema).decoder
    expected = [{"n": None, "at": None, "s": {"b": None}, "text": '{"x":[1.5,"é"]}'}]
    with plainly():
        assert decoder.decode(pa.array([record])).to_pylist() == expected
    [part] = decoder._plain(pa.array([record]), ())
    assert part.columns[0].to_pylist() == expected


def test_decoded_rows_are_gathered_for_the_next_statement(tmp_path, monkeypatch):
    def run_counting(folder):
        counts, project = [], Project(folder)
        for first in range(0, 900, 20):
            project.add(b"\n".join([*map(order, range(first, first + 20)), b""]))
        source = project.source("value STRING", format="text")
        monkeypatch.setattr(batch.Batch, "_take", lambda *given: counts.append(take(*given)))
        return run(project.spec(source, f"SELECT e.id + 1 FROM {PARSED}"), 1), len(counts)

    take = batch.Batch._take
    monkeypatch.setattr(batch, "_GATHER_BYTES", 30_000)
    monkeypatch.setattr(batch, "BLOCK_BYTES", 4_000)
    query, few = run_counting(tmp_path / "ours")
    with plainly():
        plain, many = run_counting(tmp_path / "plain")
    assert rows_of(query) == rows_of(plain)
    assert few * 3 < many


@pytest.mark.parametrize(
    ("places", "is_step"),
    [
        *((each, True) for each in ("6", "0", "1, 5", "3, 0", "2147483647, 2147483647")),
        *((each, True) for each in ("6, length(value) - 5", "6, length(value)", "0, 3")),
        *((each, False) for each in ("6, length(value) - 6", "-3", "2, -1", "2, NULL")),
    ],
)
def test_a_slice_of_bytes_is_a_step_with_the_same_answer(tmp_path, monkeypatch, places, is_step):
    sql = f"SELECT substring(value, {places}) FROM t"
    source = {"format": "binary", "schema": "value BINARY"}
    query = run(spec_of(tmp_path / "ours", sql, source), executors=1)
    monkeypatch.setattr(strings, "_fixed_slice", lambda *_: None)
    assert rows_of(query) == rows_of(run(spec_of(tmp_path / "plain", sql, source), executors=1))
    assert decoded_types(query) == ["binary"] * is_step


def test_a_slice_as_a_key_leaves_the_state_as_it_was(tmp_path, monkeypatch):
    sql = "SELECT substring(value, 2, 6), count(*) FROM t GROUP BY 1"
    source = {"format": "binary", "schema": "value BINARY"}
    query = run(spec := spec_of(tmp_path, sql, source, outputMode="complete"))
    monkeypatch.setattr(strings, "_fixed_slice", lambda *_: None)
    assert query.launch.query.state_schema == launch_of(spec).query.state_schema
