import pytest

pytestmark = pytest.mark.timeout(600)
SQL = "SELECT min(value) AS first, count(*) AS n{} FROM t GROUP BY window(timestamp, '1 second')"


def test_an_aggregate_is_added_while_the_old_query_runs(user, apply):
    timed = {"watermark": {"column": "timestamp", "delay": "0s"}}
    query = apply(
        sql=SQL.format(""), sources=[{"name": "t", "rate": {"rowsPerSecond": 5000}} | timed]
    )
    query.wait_for_output()
    checkpoint = query.spec["checkpoint"] | {"onIncompatibleChange": "rebuild"}
    query.apply(sql=SQL.format(", sum(value) AS total"), checkpoint=checkpoint)
    query.wait_for("Accepted", False)
    query.wait(lambda: any("total" in row for row in query.rows()), "rows of the new query")
    rows = sorted(query.rows(), key=lambda row: row["first"])
    assert [row["first"] for row in rows[1:]] == [row["first"] + row["n"] for row in rows[:-1]]
    for row in (row for row in rows if "total" in row):
        assert row["total"] == sum(range(row["first"], row["first"] + row["n"]))
    assert (rows[0]["first"], query.attempt) == (0, 2)
