from tailrace.connectors import compaction
from tailrace.connectors.delta.folder import TableFolder
from tailrace.connectors.delta.snapshot import existing
from tailrace.connectors.delta.table_format import FORMAT

from tests.support.local import run, running


def test_a_table_on_s3_is_followed_compacted_and_vacuumed(project, bucket, monkeypatch):
    monkeypatch.setattr(compaction, "_CROWDED", 3)
    table = {"delta": {"path": f"{bucket}/the table"}}
    sink = {"delta": table["delta"] | {"properties": {"delta.checkpointInterval": "4"}}}
    bronze = project.spec(project.source("k INT"), sink=sink)

    def silver(name):
        location = {"location": str(project.root / name)}
        return project.spec({"name": "t"} | table, checkpoint=location)

    with running(bronze) as writing, running(silver("live")) as reading:
        for k in range(12):
            project.add([{"k": k}])
            writing.drain()
            if k % 6 == 5:
                reading.drain()
    folder = TableFolder.at(table["delta"]["path"], writing.launch.storage)
    FORMAT.open(folder.url, folder.storage).vacuum(0, dry_run=False, is_checked=False)
    stored = [each for each in folder.store.entries() if each.key.startswith("part-")]
    assert len(stored) == len(existing(folder).files) < 12
    assert reading.rows() == run(silver("late")).rows() == [(k,) for k in range(12)]
