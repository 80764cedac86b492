"""A costly call is made once for each row, and no answer, error or state changes."""

from collections import Counter
from contextlib import contextmanager

import pytest
from pyspark.sql import functions as F
from tailrace import QueryError, native
from tailrace.expressions.functions import regex_matcher
from tailrace.sql import compiler

from tests.support import local_spark
from tests.support.local import Project, run

LINES = [
    b"2024-03-01T12:%02d:00Z u%d %d\xc3\xa9" % (n // 5, n % 7, n) if n % 10 else b"no \xff time"
    for n in range(200)
]
PATTERN = r"r'^(\S+Z) (\S+) (\d+)'"
PARTS = {name: f"regexp_extract(value, {PATTERN}, {n})" for n, name in enumerate("abc", 1)}
PARSED = f"(SELECT {', '.join(f'{v} {k}' for k, v in PARTS.items())}, value FROM t)"
MASKED = r"regexp_replace(value, r'u\d', 'u')"


@pytest.fixture
def matched(monkeypatch):
    """How many rows each pattern has been run over."""
    rows, search = Counter(), regex_matcher._matches

    def counting(regex, texts, *args, **options):
        rows[regex.source] += len(texts)
        return search(regex, texts, *args, **options)

    monkeypatch.setattr(regex_matcher, "_matches", counting)
    monkeypatch.setattr(native, "WORTH_COMPILING_BYTES", 0)
    return rows


@contextmanager
def plainly():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiler, "with_calls_made_once", lambda plan: plan)
        yield


def spec_of(folder, sql, source=None, **options):
    project = Project(folder)
    project.add(b"\n".join([*LINES, b""]))
    text = project.source("value STRING", format="text", onBadRecord="permissive")
    return project.spec(text | (source or {}), sql, **options)


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        (f"SELECT * FROM {PARSED} WHERE a <> ''", 200),
        (
            f"SELECT b, int(c) FROM {PARSED} WHERE length(value) > 20 AND a <> '' AND int(c) > 5",
            180,
        ),
        (f"SELECT IF(value LIKE '2%', {PARTS['b']}, {PARTS['c']} || '!') FROM t", 200),
        (f"SELECT IF(value LIKE 'no%', {PARTS['b']}, '') FROM t", 20),
        (f"SELECT b, c FROM {PARSED.replace('(value', '(upper(value)')} WHERE b <> 'U1'", 200),
        (f"SELECT x, length(x) FROM (SELECT {MASKED} x FROM t) WHERE x LIKE '2%'", 200),
        (f"SELECT CASE WHEN {MASKED} LIKE '2%' THEN {MASKED} END, {MASKED} FROM t", 200),
        (f"SELECT x FROM (SELECT {MASKED} x, value FROM t) WHERE value LIKE 'no%' AND x > ''", 20),
        (f"SELECT b, max(c) FROM {PARSED} JOIN VALUES 'u1', 'u2' ON b = col1 GROUP BY b", 200),
        (f"SELECT b, w FROM {PARSED} LATERAL VIEW explode(array(a, c)) AS w WHERE b > 'u3'", 200),
    ],
)
def test_a_pattern_is_matched_once_for_a_row(tmp_path, matched, sql, rows):
    query = run(spec_of(tmp_path / "ours", sql, outputMode="update"), executors=1)
    assert list(matched.values()) == [rows]
    with plainly():
        assert (
            query.rows() == run(spec_of(tmp_path / "plain", sql, outputMode="update")).rows() != []
        )


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT window(at, '5 minutes').start, b, sum(int(c)) FROM t WHERE b <> 'u1' "
        "GROUP BY window(at, '5 minutes'), b",
        "SELECT x.c, y.b FROM t x JOIN t y ON x.c = y.c AND x.at = y.at WHERE x.b <> 'u1'",
        "SELECT DISTINCT at, b FROM t WHERE c <> '7'",
    ],
)
def test_the_watermark_and_the_state_do_not_change(tmp_path, sql):
    source = {"computed": PARTS | {"at": "try_cast(a AS TIMESTAMP)"}}
    source["watermark"] = {"column": "at", "delay": "1 minute"}
    query = run(spec_of(tmp_path / "ours", sql, source))
    with plainly():
        plain = run(spec_of(tmp_path / "plain", sql, source))
    assert query.rows() == plain.rows() != []
    assert query.launch.query.state_schema == plain.launch.query.state_schema
    assert query.progress.watermark_ms == plain.progress.watermark_ms


def test_no_filter_moves_into_the_state_of_a_join_of_streams(tmp_path):
    joined = f"SELECT x.c, length(y.b) n FROM {PARSED} x JOIN {PARSED} y ON x.c = y.c"
    sql = f"SELECT c FROM ({joined}) WHERE n = 2"
    with plainly():
        plain = run(spec_of(tmp_path / "plain", sql))
    query = run(spec_of(tmp_path / "ours", sql))
    assert query.launch.query.state_schema == plain.launch.query.state_schema


TIME = "to_timestamp(left(value, 16), \"yyyy-MM-dd'T'HH:mm\")"


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT {TIME} FROM t WHERE value LIKE '2%' AND {TIME} IS NOT NULL",
        f"SELECT IF(value LIKE '2%', {TIME}, NULL), IF(value LIKE '2%', hour({TIME}), 0) FROM t",
        f"SELECT x FROM (SELECT {TIME} x FROM t WHERE value LIKE '2%') WHERE hour(x) = 12",
        f"SELECT max({TIME}) FILTER (WHERE value LIKE '2%'), min({TIME}) FILTER (WHERE value LIKE "
        "'2%') FROM t",
    ],
)
def test_a_call_that_can_fail_sees_no_more_rows(tmp_path, sql):
    assert run(spec_of(tmp_path / "a", sql, outputMode="update")).rows()
    with pytest.raises(QueryError, match="CANNOT_PARSE_TIMESTAMP"):
        run(spec_of(tmp_path / "b", sql.replace("'2%'", "'%'"), outputMode="update"))


def logged_doubling(calls):
    """A UDF that notes each of its arguments in the file."""

    @F.udf("int")
    def doubled(n):
        with calls.open("a") as log:
            print(n, file=log)
        return 2 * n

    return doubled


def test_a_udf_that_a_filter_tests_is_called_once_for_a_row(spark, spark_host, project):
    project.add([{"js": f'{{"n": {n}, "m": 1}}'} for n in range(10)])
    doubled = logged_doubling(calls := project.root / "calls")
    rows = spark.readStream.schema("js STRING").json(str(project.inbox))
    parsed = rows.select(F.from_json("js", "n INT, m INT").alias("e"))
    large = parsed.select(doubled("e.n").alias("twice"), "e.m").where("twice > 12")
    writer = large.writeStream.format("memory").queryName("result")
    with local_spark.running(spark_host, writer, project.checkpoint, executors=1) as query:
        assert query.drain().rows() == [(14, 1), (16, 1), (18, 1)]
        assert [type(step).__name__ for step in query.launch.query.steps] == [
            "DecodeStep",
            "PythonStep",
        ]
    assert calls.read_text().split() == list(map(str, range(10)))


def test_a_filter_does_not_grow_along_a_chain_of_costly_calls(tmp_path, matched):
    sql = "SELECT value x FROM t"
    for n in range(12):
        sql = f"SELECT regexp_extract(x, '.(.+)|{n}', 1) x FROM ({sql}) WHERE x <> ''"
    query = run(spec_of(tmp_path, f"SELECT x FROM ({sql}) WHERE x <> ''"), executors=1)
    assert len(query.rows()) == 180
    assert max(matched.values()) <= 200
