import base64
import gzip
import shutil

import pytest
from tailrace import QueryError
from tailrace.driver.startup.launch import prepare
from tailrace.formats import lines
from tailrace.formats.json import structure
from tailrace.spec.loader import load_manifest

from tests.support.local import LocalQuery, Project, launch_of, run

MIXED = b'{"v": 1}\n{"v": \n{"v": "\xff"}\nnull\n{"v": "two"}\n\n{"v": 3}{"v": 4}\n{"v": 5}\n'


def with_policy(project, policy):
    return project.spec(project.source("v INT", onBadRecord=policy))


def test_f6_by_default_bad_records_are_set_aside_with_place_bytes_and_reason(project):
    path = project.add(MIXED)
    query = run(project.spec(project.source("v INT")))
    assert (query.rows(), query.progress.totals.bad_records) == ([(1,), (5,)], 5)
    letters = project.dead_letters()
    assert [letter["position"] for letter in letters] == [
        f"{path}, line {line}, byte {byte}"
        for line, byte in [(2, 9), (3, 16), (4, 27), (5, 32), (7, 46)]
    ]
    causes = [
        "not valid JSON",
        "not UTF-8",
        "not a JSON object",
        "in field v",
        "follows the object",
    ]
    assert all(cause in letter["reason"] for cause, letter in zip(causes, letters, strict=True))
    assert base64.b64decode(letters[1]["recordBase64"]) == b'{"v": "\xff"}'
    assert letters[3]["record"] == '{"v": "two"}'
    assert "5 bad records from t saved in" in query.warnings


def test_f6_drop_counts_them(project):
    project.add(MIXED)
    query = run(with_policy(project, "drop"))
    assert (query.rows(), query.progress.totals.bad_records) == ([(1,), (5,)], 5)
    assert project.dead_letters() == []


def test_f6_permissive_keeps_them_as_spark_does(project):
    project.add(MIXED)
    assert run(with_policy(project, "permissive")).rows() == [(1,), (3,), (5,), *[(None,)] * 4]


def test_f6_fail_names_the_record_and_loses_no_neighbour(project):
    path = project.add(MIXED)
    with pytest.raises(QueryError, match=f"Source t has a bad record at {path}, line 2, byte 9"):
        run(with_policy(project, "fail"))
    path.write_text('{"v": 1}\n{"v": 5}\n')
    assert run(with_policy(project, "fail")).rows() == [(1,), (5,)]


def test_a_wholly_bad_first_batch_means_a_wrong_schema(project):
    project.add([{"v": "text"}] * 50)
    with pytest.raises(QueryError, match=r"first 50 records .* schema is probably wrong"):
        run(with_policy(project, "deadLetter"))
    assert project.dead_letters() == []
    assert len(run(project.spec(project.source("v STRING"))).rows()) == 50


def test_a_schema_that_names_no_field_of_the_data_is_warned_of(project):
    project.add([{"value": 1}])
    assert "only nulls in v" in run(with_policy(project, "deadLetter")).warnings


def test_one_bad_record_among_many_is_found(project):
    project.add([{"v": n if n != 77_777 else "x"} for n in range(250_000)])
    query = run(
        project.spec(project.source("v INT"), "SELECT count(v) FROM t", outputMode="update"), 1
    )
    assert query.rows() == [(249_999,)]
    assert "line 77778," in project.dead_letters()[0]["position"]


def test_deep_nesting_is_a_bad_record(project):
    project.add(b'{"v": 1}\n' + b'{"v": ' + b"[" * 200_000 + b"]" * 200_000 + b"}\n")
    query = run(with_policy(project, "deadLetter"))
    assert (query.rows(), query.progress.totals.bad_records) == ([(1,)], 1)


HUGE = b"x" * (5 << 20)


@pytest.mark.parametrize(
    ("format_name", "before", "huge", "after"),
    [
        ("text", b"a\n", HUGE + b"\r\n", b"b\n"),
        ("json", b'{"value": "a"}\n', b'{"value": "%s"}\n' % HUGE, b'{"value": "b"}\n'),
        ("json", b'[{"value": "a"},\n', b'{"value":\n"}%s"}' % HUGE, b',{"value": "b"}]'),
        ("csv", b"value,n\na,1\n", HUGE + b",2\n", b"b,3\n"),
        ("csv", b"value,n\na,1\n", b'"%s",2\n' % (b'c,""4\n' * 1_000_000), b"b,3\n"),
    ],
    ids=["text", "json", "json array", "csv", "quoted csv"],
)
@pytest.mark.parametrize("ending", ["", ".gz"])
def test_a_record_over_the_limit_is_bad_and_its_neighbours_are_kept(
    project, monkeypatch, format_name, before, huge, after, ending
):
    monkeypatch.setattr(lines, "MAX_RECORD_BYTES", 1 << 20)
    content = before + huge + after
    project.add(gzip.compress(content, 1) if ending else content, f"a{ending}")
    schema = None if format_name == "text" else "value STRING"
    assert run(project.spec(project.source(schema, format=format_name))).rows() == [("a",), ("b",)]
    (letter,) = project.dead_letters()
    assert letter["position"].endswith(f"byte {len(before)}")
    assert f"{len(huge):,} bytes, over the limit" in letter["reason"]
    assert letter["record"].encode() == huge[: lines.EXCERPT_BYTES]


def test_a_quote_that_never_closes_spoils_only_its_line_however_much_follows(project, monkeypatch):
    monkeypatch.setattr(lines, "MAX_RECORD_BYTES", 1 << 10)
    project.add(b'v,s\n0,"stray\n' + b"1,x\n" * 1000 + b'2,"y"\n', "a.csv")
    rows = run(project.spec(project.source("v INT, s STRING", format="csv"))).rows()
    assert rows == [(0, '"stray'), *[(1, "x")] * 1000, (2, "y")]


@pytest.mark.parametrize("schema", ["v INT", "v INT, deep STRING", "v INT, m MAP<STRING,INT>"])
def test_every_decoder_has_the_same_limit_of_nesting(project, schema):
    for depth in (structure.MAX_DEPTH, structure.MAX_DEPTH + 1):
        project.add(
            b'{"v": %d, "deep": %s"]["%s}\n' % (depth, b"[" * (depth - 1), b"]" * (depth - 1))
        )
    assert [row[0] for row in run(project.spec(project.source(schema))).rows()] == [200]
    assert "nested over 200 levels" in project.dead_letters()[0]["reason"]


def test_a_bad_record_in_a_table_stops_the_start(project):
    project.add(b'{"v": 1}\noops\n', folder=project.root / "lookup")
    table = {"name": "u", "files": {"path": str(project.root / "lookup")}, "schema": "v INT"}
    spec = project.spec(project.source("v INT"), "SELECT * FROM t JOIN u USING (v)", tables=[table])
    with pytest.raises(QueryError, match=r"Table u: bad record at .*line 2"):
        run(spec)
    assert not project.checkpoint.exists()


def test_permissive_fills_sparks_corrupt_record_column(project):
    project.add(b'{"v": 1}\noops\n')
    source = project.source("v INT, _corrupt_record STRING", onBadRecord="permissive")
    assert run(project.spec(source)).rows() == [(1, None), (None, "oops")]


def test_a_wrong_first_try_does_not_bind_the_checkpoint(project):
    def attempt(**source):
        return run(
            project.spec(project.source(**source), "SELECT sum(v) FROM t", outputMode="update")
        )

    project.add(b"v\n1.5\n", "a.csv")
    with pytest.raises(QueryError, match="Set format to csv"):
        attempt(schema="v INT")
    assert attempt(schema="v DOUBLE", format="csv").rows() == [(1.5,)]


def test_a_table_that_matches_no_file_is_refused_before_input_is_used_up(project):
    table = {"name": "u", "files": {"path": f"{project.root}/*.cvs"}, "schema": "v INT"}
    spec = project.spec(project.source("v INT"), "SELECT * FROM t JOIN u USING (v)", tables=[table])
    with pytest.raises(QueryError, match="Table u: no file matches"):
        run(spec)


def test_the_example_replays_mended_dead_letters_once(project, repository):
    def orders(schema):
        return run(project.spec(project.source(schema, "orders"), "SELECT * FROM orders")).rows()

    def replay():
        example = repository / "examples/replay-dead-letters/query.yaml"
        query = LocalQuery(prepare(load_manifest(shutil.copy(example, project.root)), "unused"))
        query.drain().close()

    project.add(b'{"amount": 1}\n{"amount": 2.5}\n{"amount": "free"}\n{"amount": \n')
    assert orders("amount INT") == [(1,)]
    replay()
    assert orders("amount DOUBLE") == [(0,), (2.5,)]
    replay()
    assert orders("amount DOUBLE") == []
    assert [each["record"] for each in project.dead_letters()[3:]] == ['{"amount": '] * 2


def test_csv_dead_letters_are_replayed_under_a_header(project):
    project.add(b'id,name\n1,a\n2.5,"b,""c"""\n', "a.csv")
    run(project.spec(project.source("id INT, name STRING", format="csv")))
    letters = project.source("record STRING", files={"path": f"{project.checkpoint}/dead-letters"})
    sql = """SELECT r.* FROM (
        SELECT from_csv(record, 'id STRING, name STRING', map('escape', '"')) AS r FROM t)"""
    sink = {"files": {"path": f"{project.inbox}/replayed"}, "format": "csv"}
    run(Project(project.root / "replay").spec(letters, sql, sink=sink))
    mended = project.source("id DOUBLE, name STRING", format="csv")
    assert run(project.spec(mended)).rows() == [(2.5, 'b,"c"')]


@pytest.mark.parametrize(
    "read", [{"topics": ["a-bad"]}, {"topicPattern": "a.*"}, {"assign": {"a-bad": [0]}}]
)
def test_dead_letters_that_would_be_read_again_are_refused(project, read):
    source = {"name": "t", "kafka": {"bootstrapServers": "one:9092, two:9092", **read}}

    def launch(servers, topic):
        letters = {"kafka": {"bootstrapServers": servers, "topic": topic}}
        launch_of(project.spec(source, deadLetters=letters))

    with pytest.raises(QueryError, match="t reads a-bad, the topic of deadLetters"):
        launch("two:9092", "a-bad")
    launch("two:9092", "bad")
    launch("other:9092", "a-bad")
