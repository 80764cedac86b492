"""The real batch loop, interrupted at every write by a crash or by a rival driver.

The query keeps state, closes windows, writes files and sets bad records aside. A reader looks at
the output after every write. In the end, each row and each bad record must be there once.
"""

import json
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace

import pytest
from tailrace import QueryError
from tailrace.checkpoint import log
from tailrace.driver import committer, publisher, verification
from tailrace.errors import Fenced, Unavailable
from tailrace.executor.local_pool import LocalPool
from tailrace.storage import Storage
from tailrace.storage.local import LocalStore

from tests.support.local import LocalQuery, Project, launch_of, read_json_files

SQL = """
    SELECT k, unix_seconds(window.start) AS at, sum(v) AS v
    FROM t GROUP BY k, window(ts, '10 seconds')
    UNION ALL SELECT 'row', unix_seconds(ts), v FROM t
"""


class Crash(BaseException):
    pass


@dataclass(frozen=True)
class WatchedStorage(Storage):
    """Calls `hook` before and after each write, and `look` after each outside the logs."""

    hook: object = None
    look: object = None

    def open(self, path):
        store = LocalStore(self.resolve(path))
        for name in ("put", "create", "move", "delete", "make_folder", "delete_folders"):
            setattr(store, name, self._watched(store, getattr(store, name)))
        return store

    def _watched(self, store, write):
        def watched(*args):
            self.hook()
            result = write(*args)
            if not store.url.endswith("checkpoint"):
                self.look()
            self.hook()
            return result

        return watched


class World:
    def __init__(self, root, seed):
        self.random = random.Random(seed)
        self.project = project = Project(root)
        source = project.source("k STRING, ts TIMESTAMP, v INT")
        source["watermark"] = {"column": "ts", "delay": "0s"}
        self.runs_ahead = seed % 2 == 0
        if not self.runs_ahead:
            source["files"]["maxFilesPerTrigger"] = 2
        self.spec = project.spec(source, SQL, sink=project.file_sink())
        self.spec["deadLetters"] = {"files": {"path": str(project.root / "bad")}}
        self.launch = launch_of(self.spec)
        rows = [{"k": self.random.choice("abc"), "ts": 10 + n * 3, "v": 2**n} for n in range(12)]
        self.files = [[*rows[n : n + 3], f"bad {n}"] for n in range(0, 12, 3)]
        self.files[-1].append({"k": "end", "ts": 1000, "v": 0})
        sums = Counter()
        for row in rows:
            sums[row["k"], row["ts"] // 10 * 10] += row["v"]
        self.expected = Counter((*key, total) for key, total in sums.items())
        self.expected.update(("row", row["ts"], row["v"]) for row in [*rows, self.files[-1][-1]])
        self.seen, self.checkpoints, self.committed = Counter(), [project.checkpoint], 0
        self.queries = []

    def add_files(self, count):
        for _ in range(min(count, len(self.files))):
            self.project.add(self.files.pop(0))

    def look(self):
        now = Counter(tuple(row.values()) for row in self.project.written())
        assert not self.seen - now, "a row was withdrawn"
        assert not now - self.expected, "a row is wrong or was written twice"
        for checkpoint in self.checkpoints:
            commits = LocalStore(str(checkpoint)).entries(log.COMMITS)
            self.committed = max(self.committed, log.newest_in(commits))
        visible = (int(path.name.split("-")[1]) for path in self.project.out.glob("*.json"))
        assert max(visible, default=0) <= self.committed, "a row is visible before its commit"
        self.seen = now

    def driver(self, hook=lambda: None, launch=None):
        launch = launch or self.launch
        storage = WatchedStorage(launch.storage.folder, hook=hook, look=self.look)
        query = LocalQuery(replace(launch, storage=storage), self.random.randint(1, 3))
        if self.runs_ahead:  # A batch that is capped commits while the next one runs.
            query.loop._cap, query.loop._adapt_cap = 60, lambda *_: None
        self.queries.append(query)
        return query

    def drive(self, query):
        """As the runner does: go on from the checkpoint after any failure that may pass."""
        self.add_files(3)
        failed = False
        while True:
            try:
                if failed:
                    query.loop.recover()
                query.drain()
                if not self.files:
                    return query.loop.close()
                self.add_files(1)
                failed = False
            except (log.WriteConflict, Unavailable):
                failed = True

    def finish(self, query=None):
        self.drive(query or self.driver())
        self.look()
        assert self.seen == self.expected, "a row was lost"
        letters = read_json_files(self.project.root / "bad")
        assert sorted(json.loads(each["record"]) for each in letters) == [
            f"bad {n}" for n in range(0, 12, 3)
        ]
        self.close()

    def close(self):
        for each in self.queries:
            each.close()


class At:
    """A hook that does something at its nth call."""

    def __init__(self, moment, action):
        self.left, self.action = moment, action

    def __call__(self):
        self.left -= 1
        if self.left == -1:
            self.action()

    @property
    def fired(self):
        return self.left < 0


def fail(error):
    def action():
        raise error

    return action


def crash(world, moment):
    hook = At(moment, fail(Crash))
    with suppress(Crash):
        world.drive(world.driver(hook))
    with suppress(Crash):  # Recovery is interrupted too.
        world.drive(world.driver(At(world.random.randrange(30), fail(Crash))))
    world.finish()
    return hook


def lost_reply(world, moment):
    """The write fails, or succeeds and seems to fail, and the same driver goes on."""
    hook = At(moment, fail(Unavailable("timed out")))
    try:
        query = world.driver(hook)
    except Unavailable:
        query = None
    world.finish(query)
    return hook


def pause(world, moment):
    """The driver stands still while a rival takes over and does some work. Then it wakes up."""
    rivals = []

    def take_over():
        rivals.append(world.driver())
        for _ in range(world.random.choice([0, 0, 1, 9])):
            world.add_files(1)
            with suppress(log.WriteConflict):
                rivals[0].loop.step()

    hook = At(moment, take_over)
    with suppress(QueryError):
        world.drive(world.driver(hook))
    if rivals:
        with suppress(Fenced):  # Paused before it had claimed the checkpoint, the first one wins.
            return world.finish(rivals[0]) or hook
    world.finish()
    return hook


def at_every_write(fault, root, seed, step=1):
    moment = 0
    while fault(World(root / str(moment), seed * 1000 + moment), moment).fired:
        moment += step
    return moment


@pytest.fixture(autouse=True)
def eager_cleanup(monkeypatch):
    monkeypatch.setattr(committer, "CLEAN_EVERY_BATCHES", 1)
    monkeypatch.setattr(committer, "RETAINED_BATCHES", 1)
    monkeypatch.setattr(verification, "SMALL_STATE_BYTES", 0)
    monkeypatch.setattr(publisher, "FEW_FILES", 1)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


@pytest.mark.parametrize("fault", [crash, lost_reply, pause])
def test_f13_f20_no_loss_or_duplicate(fault, tmp_path, request):
    # An odd step falls before some writes and after others.
    step = 1 if request.config.getoption("--long") else 5
    assert at_every_write(fault, tmp_path, seed=1, step=step) > 80


def test_an_interrupted_commit_is_not_followed_by_the_next_batchs_offsets(tmp_path, monkeypatch):
    world = World(tmp_path, seed=0)
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(log.CheckpointLog, "commit", lambda *_: fail(Crash)())
        world.drive(world.driver())
    world.finish()


def test_new_executors_get_the_state_that_the_driver_has_yet_to_store(tmp_path):
    world = World(tmp_path, seed=0)
    world.add_files(4)
    query, stored = world.driver(), set()

    def run_at_once(job, tasks):
        stored.update((world.project.checkpoint / k).exists() for t in tasks for k in t.unstored)
        reports = LocalPool.submit(query.pool, job, tasks)(lambda: None)
        return lambda meanwhile: reports

    query.pool.submit = run_at_once
    while query.loop.step():
        query.pool.close()
        query.pool.size = world.random.randint(1, 3)
    assert stored == {False}
    world.finish(query)


def test_the_simulation_notices_publishing_before_the_commit(tmp_path, monkeypatch):
    commit = committer.Committer.commit

    def publish_first(self, record, reports):
        self._publisher.publish(record, reports)
        commit(self, record.model_copy(update={"staged": []}), reports)

    monkeypatch.setattr(committer.Committer, "commit", publish_first)
    with pytest.raises(AssertionError, match="before its commit"):
        at_every_write(crash, tmp_path, seed=1)


def test_the_simulation_notices_a_missing_fence(tmp_path, monkeypatch):
    monkeypatch.setattr(
        log.CheckpointLog, "_create", lambda self, key, data: self.store.put(key, data)
    )
    monkeypatch.setattr(log.CheckpointLog, "require_owner", lambda self: None)
    with pytest.raises((AssertionError, QueryError)):
        at_every_write(pause, tmp_path, seed=1, step=5)
