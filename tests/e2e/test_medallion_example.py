"""The medallion example, read by another reader."""

import pyarrow.compute as pc
from deltalake import DeltaTable


def test_gold_agrees_with_bronze(submit, repository, tmp_path):
    def rows(name):
        table = DeltaTable(tmp_path / "out/warehouse/shop.db" / name)
        return table.to_pyarrow_table(engine="datafusion")

    job = submit(tmp_path, repository / "examples/medallion/job.py", 400)
    assert job.process.wait(200) == 0, job.output
    events = sorted(rows("bronze").to_pylist(), key=lambda row: row["event"])
    assert [row["event"] for row in events] == list(range(len(events))) and len(events) >= 400
    newest = {row["id"]: row for row in events}
    assert {row["id"]: row for row in rows("silver").to_pylist()} == newest
    for total in rows("gold").to_pylist():
        amounts = [row["amount"] for row in newest.values() if row["status"] == total["status"]]
        assert (total["orders"], total["amount"]) == (len(amounts), sum(amounts))
    assert pc.sum(rows("gold")["orders"]).as_py() == len(newest)
