"""Following an error's advice on a checkpoint with state, and the changes that stay refused."""

from decimal import Decimal

import pytest
from tailrace import QueryError
from tailrace.errors import Refused

from tests.support.inspection import contents, state_rows
from tests.support.local import run

SCHEMA = "k STRING, s STRING, a INT, b INT, n BIGINT, ts TIMESTAMP, r ARRAY<INT>"
GOOD = {"k": "x", "s": "5", "a": 6, "b": 2, "n": 7, "ts": 100, "r": [4]}
MOST, MOST_LONG = 2**31 - 1, 2**63 - 1


def spec_of(project, sql, mode="complete", schema=SCHEMA):
    source = project.source(schema, watermark={"column": "ts", "delay": "1 hour"})
    return project.spec(source, sql, outputMode=mode)


def after_mending(project, sql, before, after, bad, advice, mode="complete", good=GOOD):
    """A good row, then a bad and a good one, which the changed query gets."""
    project.add([good])
    run(spec_of(project, sql.replace("@", before), mode))
    project.add([good | bad, good])
    with pytest.raises(QueryError, match=advice):
        run(spec_of(project, sql.replace("@", before), mode))
    return run(spec_of(project, sql.replace("@", after), mode), executors=3).rows()


LONG = "CASE WHEN k = 'x' THEN {} " + "WHEN k = 'something else altogether' THEN a + b " * 9 + "END"
HUGE = "{} + 0 * {}" + " + 0 * b" * 140


@pytest.mark.parametrize(
    ("before", "after", "bad", "advice", "result"),
    [
        ("sum(CAST(s AS INT))", "sum(try_cast(s AS INT))", {"s": "?"}, "try_cast", 10),
        ("sum(int(s))", "sum(try_cast(s AS INT))", {"s": "?"}, "try_cast", 10),
        ("sum(s + 1)", "sum(try_cast(s AS INT) + 1)", {"s": "?"}, "try_cast", 12),
        ("avg(s::int)", "avg(int(replace(s, '$', '')))", {"s": "$8"}, "try_cast", 6),
        ("sum(a / b)", "sum(try_divide(a, b))", {"b": 0}, "try_divide", 6),
        ("sum(a div b)", "sum(bigint(try_divide(a, b)))", {"b": 0}, "try_divide", 6),
        ("sum(a / b)", "sum(CASE WHEN b <> 0 THEN a / b END)", {"b": 0}, "try_divide", 6),
        ("sum(a / b)", "sum(a / b) FILTER (WHERE b <> 0)", {"b": 0}, "try_divide", 6),
        ("sum(7 % b)", "sum(try_mod(7, b))", {"b": 0}, "try_mod", 2),
        ("sum(a + b)", "sum(try_add(a, b))", {"a": MOST}, "OVERFLOW", 16),
        ("sum(a * b)", "sum(CAST(a AS BIGINT) * b)", {"a": MOST}, "wider", 24 + 2 * MOST),
        ("min(a * b)", "min(CAST(a AS BIGINT) * b)", {"a": MOST}, "wider", 12),
        ("max_by(k, a * b)", "max_by(k, bigint(a) * b)", {"a": MOST}, "wider", "x"),
        (
            "collect_list(a * b)",
            "collect_list(bigint(a) * b)",
            {"a": MOST},
            "wider",
            [12, 2 * MOST, 12],
        ),
        (
            "sum(n)",
            "sum(CAST(n AS DECIMAL(38, 0)))",
            {"n": MOST_LONG},
            "wider",
            Decimal(MOST_LONG + 14),
        ),
        ("sum(n)", "sum(CAST(n AS DOUBLE))", {"n": MOST_LONG}, "wider", float(MOST_LONG)),
        ("sum(r[0])", "sum(try_element_at(r, 1))", {"r": []}, "try_element_at", 8),
        (
            "count(INTERVAL 1 DAY / b)",
            "count(try_divide(INTERVAL 1 DAY, b))",
            {"b": 0},
            "try_divide",
            2,
        ),
        ("sum(r[0])", "sum(get(r, 0))", {"r": []}, "INDEX", 8),
        (
            "count(to_date(s, 'd'))",
            "count(date(try_to_timestamp(s, 'd')))",
            {"s": "?"},
            "try_to_",
            2,
        ),
        (
            "count(make_date(a, b, 1))",
            "count(try_make_timestamp(a, b, 1, 0, 0, 0))",
            {"b": 0},
            "DATE",
            2,
        ),
        ("sum(to_number(s, '9'))", "sum(try_to_number(s, '9'))", {"s": "?"}, "try_to_number", 10),
        ("count(parse_json(s))", "count(try_parse_json(s))", {"s": "?"}, "try_parse_json", 2),
        (
            "approx_count_distinct(s::int)",
            "approx_count_distinct(try_cast(s AS INT))",
            {"s": "?"},
            "try_cast",
            1,
        ),
        (
            f"sum({LONG.format('s::int')})",
            f"sum({LONG.format('try_cast(s AS INT)')})",
            {"s": "?"},
            "try_cast",
            10,
        ),
        (
            f"sum({HUGE.format('s::int', 1)})",
            f"sum({HUGE.format('try_cast(s AS INT)', 1)})",
            {"s": "?"},
            "try_cast",
            10,
        ),
    ],
)
def test_an_aggregate_goes_on_after_its_advice_is_followed(
    project, before, after, bad, advice, result
):
    sql = "SELECT k, @ FROM t GROUP BY k"
    assert after_mending(project, sql, before, after, bad, advice) == [("x", result)]


JOIN = "SELECT l.a FROM (SELECT a, @ AS key FROM t) l JOIN (SELECT b + 3 AS key FROM t) USING (key)"


@pytest.mark.parametrize(
    ("sql", "mode", "rows"),
    [
        ("SELECT @, count(*) FROM t GROUP BY 1", "complete", [(5, 2), (None, 1)]),
        (
            "SELECT count(*) FROM t GROUP BY window(timestamp_seconds(@), '1 day')",
            "complete",
            [(2,)],
        ),
        ("SELECT sum(@) FROM t GROUP BY k, session_window(ts, '1 day')", "complete", [(10,)]),
        ("SELECT count(DISTINCT @) FROM t GROUP BY window(ts, '1 day')", "complete", [(1,)]),
        ("SELECT DISTINCT @ FROM t", "update", [(5,), (None,)]),
        (JOIN, "append", [(6,)] * 5),
        ("SELECT l.a FROM t l JOIN (SELECT b + 3 AS c FROM t) ON @ = c", "append", [(6,)] * 5),
    ],
)
def test_try_cast_may_replace_cast_in_keys_joins_and_deduplication(project, sql, mode, rows):
    before, after = "CAST(s AS INT)", "try_cast(s AS INT)"
    assert after_mending(project, sql, before, after, {"s": "?"}, "try_cast", mode) == rows


@pytest.mark.parametrize(
    ("sql", "mode", "rows"),
    [
        ("SELECT @, count(*) FROM t GROUP BY 1", "complete", [(12, 2), (2 * MOST, 1)]),
        ("SELECT min(@) FROM t", "complete", [(12,)]),
        ("SELECT min(@) FROM t GROUP BY k, session_window(ts, '1 day')", "complete", [(12,)]),
        ("SELECT DISTINCT @ FROM t", "update", [(12,), (2 * MOST,)]),
        (JOIN.replace("b + 3", "b + 10"), "append", [(6,)] * 5),
    ],
)
def test_keys_and_values_may_get_a_wider_type(project, sql, mode, rows):
    before, after = "a * b", "CAST(a AS BIGINT) * b"
    assert after_mending(project, sql, before, after, {"a": MOST}, "wider", mode) == rows


@pytest.mark.parametrize(
    ("sql", "mode", "rows"),
    [
        ("SELECT sum(a * b) FROM t @", "complete", [(24,)]),
        ("SELECT DISTINCT a * b FROM t @", "update", [(12,)]),
        (
            "SELECT k FROM (SELECT k, a * b v FROM t @) JOIN (SELECT 6 * b v FROM t) USING (v)",
            "append",
            [("x",)] * 5,
        ),
    ],
)
def test_rows_that_overflow_may_be_filtered_out(project, sql, mode, rows):
    bad = {"a": MOST, "n": 0}
    assert after_mending(project, sql, "", "WHERE n > 0", bad, "filter such rows", mode) == rows


def test_a_bad_record_may_be_set_aside_under_state(project):
    spec = spec_of(project, "SELECT sum(a) FROM t")
    spec["sources"][0]["onBadRecord"] = "fail"
    project.add([GOOD])
    run(spec)
    project.add([GOOD, {"a": "?"}])
    with pytest.raises(QueryError, match="onBadRecord to deadLetter"):
        run(spec)
    spec["sources"][0]["onBadRecord"] = "deadLetter"
    assert (run(spec).rows(), len(project.dead_letters())) == ([(12,)], 1)


def test_state_keeps_its_type_until_a_batch_has_widened_it(project):
    narrow, wide = (spec_of(project, f"SELECT max({v}) AS m FROM t") for v in ("a", "bigint(a)"))
    project.add([GOOD])
    run(narrow)
    run(wide)
    assert state_rows(project.checkpoint, "SELECT m, typeof(m) FROM state") == [(6, "int")]
    run(narrow)
    project.add([GOOD | {"a": 1}])
    assert run(wide).rows() == [(6,)]
    assert state_rows(project.checkpoint, "SELECT m, typeof(m) FROM state") == [(6, "bigint")]
    with pytest.raises(Refused, match=r"as int.*as bigint"):
        run(narrow)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("sum(a)", "sum(b)"),
        ("sum(a)", "sum(a + b)"),
        ("sum(a)", "sum(coalesce(b, a))"),
        ("sum(a)", "count(a)"),
        ("sum(a / b)", "sum(try_divide(b, a))"),
        ("sum(a + b)", "sum(try_multiply(a, b))"),
        ("sum(CAST(s AS INT))", "sum(try_cast(k AS INT))"),
        ("sum(CAST(s AS DOUBLE))", "sum(try_cast(s AS INT))"),
        ("sum(a)", "sum(a / 1)"),
        ("sum(if(k = 'x', a, 0))", "sum(if(k = 'y', a, 0))"),
        ("sum(from_json(s, 'p INT, q INT').p)", "sum(from_json(s, 'p INT, q INT').q)"),
        ("max(get_json_object(s, '$.p'))", "max(get_json_object(s, '$.q'))"),
        ("approx_count_distinct(a)", "approx_count_distinct(CAST(a AS STRING))"),
        (f"sum({LONG.format('a')})", f"sum({LONG.format('b')})"),
        (f"sum({LONG.format('a')})", f"sum({LONG.format('a').replace('b END', 'n END')})"),
        (f"sum({LONG.format('a')})", f"sum({LONG.format('a').replace('+ b END', '- b END')})"),
        (f"sum({HUGE.format('a', 1)})", f"sum({HUGE.format('a', 2)})"),
        ("approx_count_distinct(a)", "approx_count_distinct(coalesce(a, 0L))"),
        ("sum(a * (SELECT max(id) FROM range(3)))", "sum(a * (SELECT min(id) FROM range(3)))"),
        ("k, count(*)", "s, count(*)"),
        ("k, count(*)", "md5(k), count(*)"),
        ("k, s, count(*)", "s, k, count(*)"),
        ("year(ts), count(*)", "month(ts), count(*)"),
        ("a, count(*)", "CAST(a AS STRING), count(*)"),
        ("a % 2, count(*)", "a % 3, count(*)"),
    ],
)
def test_a_change_that_gives_old_state_another_meaning_is_refused(project, before, after):
    project.add([GOOD])
    run(spec_of(project, f"SELECT {before} FROM t GROUP BY ALL"), executors=1)
    files = contents(project.checkpoint)
    with pytest.raises(Refused, match="Undo that change"):
        run(spec_of(project, f"SELECT {after} FROM t GROUP BY ALL"))
    assert contents(project.checkpoint) == files


def test_operators_that_change_places_keep_their_state_and_ids(project):
    parts = ["SELECT 'sum', sum(a) AS v FROM t", "SELECT 'max', max(n) AS v FROM t"]
    for expected in (
        [("max", 7), ("sum", 6)],
        [("max", 7), ("sum", 12)],
        [("max", 7), ("sum", 18)],
    ):
        project.add([GOOD])
        assert run(spec_of(project, " UNION ALL ".join(parts))).rows() == expected
        assert state_rows(project.checkpoint, "SELECT v FROM aggregate_2") == [(7,)]
        parts.reverse()


def test_a_schema_may_widen_a_column_unless_a_sketch_hashes_it(project):
    sql = "SELECT max(a), max(b), approx_count_distinct(b) FROM t"
    project.add([GOOD])
    run(spec_of(project, sql))
    project.add([GOOD | {"a": MOST + 1}])
    with pytest.raises(Refused, match=r"summarises t\.b as bigint.* t\.b as int"):
        run(spec_of(project, sql, schema="ts TIMESTAMP, a BIGINT, b BIGINT"))
    wider = spec_of(project, sql, schema="ts TIMESTAMP, a BIGINT, b INT")
    assert run(wider).rows() == [(MOST + 1, 2, 1)]
