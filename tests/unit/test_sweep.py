"""The benchmark sweep leaves out no function, format or sink, and its report can be trusted."""

import pytest

from tests.answers import catalog
from tests.bench.sweep import calls, manifests, report, rows, streams


def test_every_function_has_a_case():
    """If trying columns finds no call for a new function, write one in calls.txt."""
    cases = calls.functions()
    assert {case["subject"] for case in cases} == catalog.supported()
    assert len({case["name"] for case in cases}) == len(cases)


def test_a_case_runs_as_a_manifest(tmp_path):
    folder = rows.write(tmp_path / "orders", 50)
    [case] = [case for case in calls.functions() if case["subject"] == "crc32"]
    assert manifests.time_sql(str(folder), 1, case).keys() == {"baseline", "wall", "cpu"}


def test_every_format_and_sink_has_a_case():
    """For a new one, add a line to a table in streams.py."""
    ways = {(case["subject"], case["reads"]) for case in streams.formats()}
    assert ways == {(name, reads) for name in streams.format_names() for reads in (True, False)}
    assert [case["subject"] for case in streams.sinks()] == streams.sink_names()


@pytest.mark.parametrize("name", ["read csv, flat", "delta sink"])
def test_a_stream_runs_as_a_manifest(tmp_path, name):
    folder = str(rows.write(tmp_path / "orders", 50))
    [case] = [case for case in [*streams.formats(), *streams.sinks()] if case["name"] == name]
    with manifests.written(folder, case) as given:
        assert manifests.time_stream(folder, 1, case | {"input": given}).keys() == {"wall", "cpu"}


def test_the_report_names_what_an_engine_lacks():
    ours, spark = {"delta sink": {"wall": 1}}, {"delta sink": {"lacks": "It has none."}}
    *_, last = report.lines(ours, spark, 1, "wall", 9)
    assert last == "Not run on Spark: delta sink: It has none."


def test_the_report_is_net_of_the_scan_with_the_worst_first():
    def result(seconds, *answer):
        return {"wall": seconds, "baseline": {"wall": 1}, "answer": list(answer)}

    ours = {"quick": result(2, "0.1"), "slow": result(5, "a"), "refused": {"error": "No."}}
    spark = {"quick": result(9, "0.10000000000000002"), "slow": result(3, "b")}
    assert list(report.lines(ours, spark, 10**9, "wall", 9))[2:] == [
        "| `slow` | 4 | 2 | 0.50 | 0.60 |",
        "| `quick` | 1 | 8 | 8.00 | 4.50 |",
        "\n2 of 3 cases ran, and 2 of those on Spark too.",
        "Net of the scan, 1 are slower than Spark. The geometric mean is 2.00.",
        "2 answers were compared, and 1 are equal.",
        "Unequal: slow",
        "Failed on Tailrace: refused: No.",
    ]
