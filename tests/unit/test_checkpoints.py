import random
import shutil
import threading
from collections import Counter

import pytest
from tailrace import QueryError
from tailrace.checkpoint import records
from tailrace.duckdb_io.database import Database
from tailrace.errors import Fenced
from tailrace.planner.physical.stateful import builder
from tailrace.storage.local import LocalStore

from tests.support.inspection import contents
from tests.support.local import LocalQuery, launch_of, run, running

SQL = "SELECT k, min(v) AS low, max(v) AS high FROM t WHERE v > 0 GROUP BY k"


def grouped(project, sql=SQL, schema="k STRING, v INT, w INT", **options):
    return project.spec(project.source(schema), sql, **{"outputMode": "update", **options})


@pytest.fixture
def used(project):
    for value in (1, 2, 3):
        project.add([{"k": "a", "v": value}])
        run(grouped(project), executors=1)
    return project


def cut(path):
    path.write_bytes(path.read_bytes()[:-5])


def flip(path):
    data = bytearray(path.read_bytes())
    data[-9] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), cut, flip])
@pytest.mark.parametrize("pattern", ["metadata", "commits/*3", "state/*3-*"])
def test_f17_a_damaged_file_is_named(used, pattern, damage):
    (path,) = used.checkpoint.glob(pattern.replace("*3", "0000000003"))
    damage(path)
    with pytest.raises(QueryError, match=f"{path} is (missing|truncated or corrupt)"):
        run(grouped(used))


def test_f17_a_damaged_pending_batch_is_named(used):
    (used.checkpoint / "offsets" / "0000000004").write_bytes(b"")
    with pytest.raises(QueryError, match="offsets/0000000004 is truncated"):
        run(grouped(used))


def test_f17_losing_the_whole_commit_log_never_starts_empty(used):
    shutil.rmtree(used.checkpoint / "commits")
    with pytest.raises(QueryError, match="commits/0000000003 is missing"):
        run(grouped(used))


def test_f17_cleanup_keeps_what_retained_batches_need_and_little_else(project):
    with running(grouped(project)) as query:
        for batch in range(45):
            project.add([{"k": f"{batch}-{n}", "v": 1} for n in range(3000 if batch < 3 else 5)])
            query.drain()
    commits = [
        records.decode(path.read_bytes(), records.Commit, "")
        for path in (project.checkpoint / "commits").iterdir()
    ]
    needed = {project.checkpoint / blob.key for commit in commits for blob in commit.blobs()}
    assert sorted(commit.batch for commit in commits) == [41, 42, 43, 44, 45]
    assert needed == set((project.checkpoint / "state").iterdir())
    assert len(contents(project.checkpoint)) < 35


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"sql": SQL.replace("min(v)", "min(w)")}, r"min\(t.w\).*min\(t.v\)"),
        ({"sql": SQL.replace("FROM t", "FROM (SELECT k, w AS v FROM t)")}, r"min\(t.w\)"),
        ({"sql": SQL + ", w"}, r"groups by \[t.k as string; t.w as int\]"),
        ({"sql": "SELECT k FROM t"}, "has state for .nothing"),
        ({"schema": "k STRING, v SMALLINT"}, "as smallint.*as int"),
        ({"outputMode": "complete"}, "outputMode complete.*update"),
    ],
)
def test_f18_an_incompatible_change_is_refused_before_any_write(used, change, named):
    before = contents(used.checkpoint)
    with pytest.raises(QueryError, match=named):
        run(grouped(used, **change))
    assert contents(used.checkpoint) == before


def test_f18_other_sources_are_refused(used):
    spec = grouped(used)
    (used.root / "elsewhere").mkdir()
    spec["sources"][0]["files"]["path"] = str(used.root / "elsewhere")
    with pytest.raises(QueryError, match=r"reads t from files at .*elsewhere"):
        run(spec)
    spec = grouped(used, SQL.replace("FROM t", "FROM u"))
    spec["sources"][0]["name"] = "u"
    with pytest.raises(QueryError, match=r"sources \[u\].*\[t\]"):
        run(spec)


def test_f18_filters_aliases_and_unused_columns_may_change(used):
    used.add([{"k": "a", "v": -1}])
    sql = "WITH x AS (SELECT K AS key, v FROM t) SELECT key, MIN(v), max(v) + 1 FROM x GROUP BY 1"
    assert run(grouped(used, sql, "extra DATE, k STRING, v INT")).rows() == [("a", -1, 4)]


def test_a_newer_format_and_sparks_checkpoints_are_named(used):
    metadata = used.checkpoint / "metadata"
    metadata.write_bytes(metadata.read_bytes().replace(b'"format": 3', b'"format": 99'))
    with pytest.raises(QueryError, match="Upgrade Tailrace"):
        run(grouped(used))
    metadata.write_text('{"id":"0b6a1c0e"}\n')
    with pytest.raises(QueryError, match="Spark's"):
        run(grouped(used))


def use_hash(monkeypatch, template):
    """Stands in for a DuckDB release that hashes keys another way."""
    monkeypatch.setattr(builder, "KEY_HASH", template)
    monkeypatch.setattr(Database, "key_encoding", lambda self: template)


@pytest.mark.parametrize("seed", range(4))
def test_f19_any_batches_executors_and_hashes_give_the_batch_answer(project, monkeypatch, seed):
    chance, expected, emitted = random.Random(seed), Counter(), {}
    spec = grouped(project, "SELECT k, w, sum(v) FROM t GROUP BY k, w")
    colliding = f"(hash($0) % 7) * {2**60}"
    for _ in range(8):
        use_hash(monkeypatch, chance.choice(["hash($0) >> 1", "hash($0, 1) >> 1", colliding]))
        with running(spec, executors=chance.randint(1, 5)) as query:
            for _ in range(chance.randint(1, 3)):
                keys = [chance.randrange(9000) for _ in range(chance.choice([1, 50, 6000]))]
                rows = [{"k": str(key // 3), "w": key % 3 or None, "v": key} for key in keys]
                for row in rows:
                    expected[row["k"], row["w"]] += row["v"]
                project.add(rows)
                query.drain()
        emitted |= {(k, w): v for k, w, v in zip(*query.table().to_pydict().values(), strict=True)}
    assert emitted == dict(expected)


def test_f20_the_older_driver_is_fenced_and_writes_nothing_more(project):
    launch = launch_of(project.spec(project.source("v INT"), sink=project.file_sink()))
    old = LocalQuery(launch)
    project.add([{"v": 1}])
    old.drain()
    new = LocalQuery(launch)
    project.add([{"v": 2}])
    new.drain()
    with pytest.raises(Fenced, match="fenced"):
        old.drain()
    assert project.written() == [{"v": 1}, {"v": 2}]


def test_a_store_that_ignores_create_only_is_refused(project, monkeypatch):
    monkeypatch.setattr(LocalStore, "create", lambda self, key, data: not self.put(key, data))
    with pytest.raises(QueryError, match="cannot keep two drivers apart"):
        run(grouped(project))


def test_f13_a_failed_sink_write_commits_nothing(project):
    spec = project.spec(project.source("v INT"), sink=project.file_sink())
    project.add([{"v": 1}])
    project.out.mkdir()
    (project.out / "_staging").write_text("in the way")
    with pytest.raises(QueryError, match="Cannot write"):
        run(spec)
    assert not (project.checkpoint / "commits").exists()
    (project.out / "_staging").unlink()
    run(spec)
    assert project.written() == [{"v": 1}]


def test_f17_committed_output_that_is_lost_before_publishing_is_named(project, monkeypatch):
    spec = project.spec(project.source("v INT"), sink=project.file_sink())
    project.add([{"v": 1}])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(LocalStore, "move", lambda *_: 1 / 0)
        run(spec)
    (draft,) = project.out.glob("_staging/*/*")
    draft.unlink()
    with pytest.raises(QueryError, match=f"{draft} holds committed rows"):
        run(spec)


def test_readers_may_take_published_files_away(project):
    spec = project.spec(project.source("v INT"), sink=project.file_sink())
    project.add([{"v": 1}])
    LocalQuery(launch_of(spec)).drain()
    shutil.rmtree(project.out)
    project.add([{"v": 2}])
    run(spec)
    assert project.written() == [{"v": 2}]


def test_cleanup_at_any_moment_of_later_batches_takes_nothing_that_they_need(project, monkeypatch):
    source = project.source("k STRING", dropDuplicates={"columns": ["k"]})
    query = LocalQuery(launch_of(project.spec(source, sink=project.file_sink())))

    def after_cleanup(write):
        def written(*args):
            query.loop._committer.clean_up(now=True)
            return write(*args)

        return written

    for name in ("put", "create", "move"):
        monkeypatch.setattr(LocalStore, name, after_cleanup(getattr(LocalStore, name)))
    for batch in range(8):
        project.add([{"k": str(k)} for k in range(batch + 1)])
        query.drain()
    assert sorted(row["k"] for row in project.written()) == list("01234567")
    assert not (project.checkpoint / "commits" / "0000000002").exists()


def test_a_remote_checkpoint_is_listed_all_at_once(used, monkeypatch):
    loop = LocalQuery(launch_of(grouped(used))).loop
    entries, meeting = LocalStore.entries, threading.Barrier(6, timeout=30)
    monkeypatch.setattr(loop._log.store, "is_remote", True)
    monkeypatch.setattr(loop._log, "require_owner", lambda: None)
    monkeypatch.setattr(
        loop._log.store,
        "entries",
        lambda folder: [meeting.wait(), entries(loop._log.store, folder)][1],
    )
    loop._committer.clean_up(now=True)
    assert [path.name for path in used.checkpoint.glob("owners/*")] == ["0000000004"]
