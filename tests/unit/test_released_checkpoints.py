"""Checkpoints that releases wrote still open, whole. Never regenerate one: add the next."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from deltalake import DeltaTable
from tailrace.checkpoint.records import FORMAT_VERSION
from tailrace.driver.startup.launch import prepare
from tailrace.spec.loader import load_manifest

from tests.support.inspecting import output_of, state_rows
from tests.support.local import LocalQuery
from tests.support.local_spark import running

RELEASED = Path(__file__).parents[1] / "checkpoints"


@pytest.mark.parametrize(
    "name",
    [
        *(f"format-{n}" for n in range(1, FORMAT_VERSION + 1)),
        "format-1-operators",
        "format-2-savepoint",
    ],
)
def test_a_released_checkpoint_resumes(name, tmp_path):
    folder = shutil.copytree(RELEASED / name, tmp_path / "copy")
    query = LocalQuery(prepare(load_manifest(folder / "query.yaml"), "unused"), executors=3).drain()
    assert (
        sorted(row for (row,) in query.rows())
        == (folder / "expected.jsonl").read_text().splitlines()
    )
    assert query.progress.totals.input_rows == 3
    if (folder / "table").exists():
        stored = DeltaTable(folder / "table").to_pyarrow_table(engine="datafusion")
        assert sorted(stored["k"].to_pylist()) == ["a", "b", "c", "d"]


def test_released_state_may_be_fed_by_changed_expressions(tmp_path):
    folder = shutil.copytree(RELEASED / "format-1-operators", tmp_path / "copy")
    text = (path := folder / "query.yaml").read_text()
    for before, after in [
        ("sum(v)", "sum(try_cast(v AS DECIMAL(20, 0)))"),
        ("DISTINCT v % 2", "DISTINCT try_mod(v, 2)"),
        ("mode(k)", "mode(nullif(k, ''))"),
    ]:
        assert before in text
        text = text.replace(before, after)
    path.write_text(text)
    query = LocalQuery(prepare(load_manifest(path), "unused"), executors=3).drain()
    rows = (list(json.loads(row).values()) for (row,) in query.rows())
    lines = (folder / "expected.jsonl").read_text().splitlines()
    assert sorted(map(str, rows)) == sorted(str(list(json.loads(x).values())) for x in lines)


def running_totals(spark):
    def add(key, frames, state):
        total = int(pd.concat(frames).v.sum()) + (state.get[0] if state.exists else 0)
        state.update((total,)) if total else state.remove()
        yield pd.DataFrame([[key[0], total]])

    by_key = spark.readStream.schema("k STRING, v INT").json("in").groupBy("k")
    totals = by_key.applyInPandasWithState(add, "k string, n int", "n int", "update", "NoTimeout")
    return totals.writeStream.outputMode("update").format("memory").queryName("totals")


def test_released_python_state_resumes_from_a_savepoint(spark, spark_host, tmp_path, monkeypatch):
    """It has read in/1.json, and then in/2.json, which removed the key b."""
    folder = shutil.copytree(RELEASED / "format-2-python", tmp_path / "copy")
    monkeypatch.setitem(vars(spark_host), "folder", folder)
    with monkeypatch.context() as patch:
        patch.setattr("tailrace.spark.udfs.stored.loads", None)
        patch.setattr("pickle.loads", None)
        asked = "SELECT k, length(state) > 0, _wakes_at FROM function_state ORDER BY k"
        assert state_rows(folder / "checkpoint", asked) == [("a", True, None), ("c", True, None)]
    output_of("savepoint", "create", folder / "checkpoint", "kept")
    output_of("savepoint", "restore", folder / "checkpoint/savepoints/kept", folder / "new")
    with running(spark_host, running_totals(spark), folder / "new") as query:
        assert query.drain().rows() == [("a", 11), ("b", 20)]
