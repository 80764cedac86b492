import yaml
from deltalake import DeltaTable

from tests.support.databases import Database
from tests.support.local import running
from tests.support.servers import wait_until


def test_the_delta_table_follows_the_shop(project, repository, postgres, monkeypatch):
    folder, db = repository / "examples" / "leaderboard", Database(postgres, monkeypatch)
    setup, _, hints = (folder / "shop.sql").read_text().partition("-- While the query runs, try:")
    db(setup)
    spec = yaml.safe_load((folder / "query.yaml").read_text())["spec"]
    for source in spec["sources"]:
        source["postgres"] |= postgres.options(db.name)
    spec["sinks"][1]["delta"]["path"] = str(project.out)
    spec["checkpoint"]["location"] = str(project.checkpoint)

    def is_as_in_postgres():
        query.drain()
        rows = DeltaTable(project.out).to_pyarrow_table().to_pylist()
        return {tuple(row.values()) for row in rows} == set(
            db(spec["sql"].replace(") JOIN", ") t JOIN"))
        )

    with running(spec) as query:
        for change in ["SELECT 1", *hints.strip().splitlines()]:
            db(change.removeprefix("--"))
            wait_until(is_as_in_postgres, change)
    assert len(query.batches) >= 4
