"""The simulation, with an operator's mistake at every write. No row may ever be wrong or there
twice, and in the end all are there, or the query is refused."""

import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import count

import pytest
from tailrace import QueryError
from tailrace.checkpoint.log import WriteConflict
from tailrace.checkpoint.records import CorruptRecord
from tailrace.connectors.guard import Guard
from tailrace.errors import BadInput, Refused, Unavailable

from tests.support.local import launch_of, read_json_files
from tests.unit.test_simulation import SQL, At, World, eager_cleanup  # noqa: F401

EXACT, REFUSED = "exact", "refused"


def start_beside(world, launch=None):
    """Another run, which does some work while the first stands still. None if it is refused."""
    with suppress(Refused, CorruptRecord, BadInput, Unavailable):
        query = world.driver(launch=launch)
        for _ in range(world.random.choice([0, 1, 9])):
            world.add_files(1)
            with suppress(WriteConflict):
                query.loop.step()
        return query
    return None


def run_into(world, hook):
    with suppress(QueryError):
        world.drive(world.driver(hook))


def ending(world, *runs):
    """Each run that is still there goes on until it stops. Then each checkpoint is started."""
    for query in filter(None, runs):
        with suppress(QueryError):
            world.drive(query)
    for checkpoint in world.checkpoints:
        with suppress(Refused, CorruptRecord):
            world.finish(world.driver(launch=replace(world.launch, checkpoint=str(checkpoint))))
            return EXACT
    world.look()
    world.close()
    return REFUSED


def another_query(world, moment):
    """It has the same layout of state, so only its checkpoint can tell it from the first."""
    folder, rivals = world.project.root / "other", []
    sql = SQL.replace("FROM t GROUP", "FROM t WHERE k <> 'a' GROUP") + " WHERE false"
    sql = sql.replace("sum(v)", world.random.choice(["sum(v)", "max(v)"]))
    sink = {"files": {"path": str(folder)}, "format": "json"}
    spec = world.spec | {"sql": sql, "sink": sink, "deadLetters": None}
    other = replace(launch_of(spec), name="other", is_named=True)
    world.launch = replace(world.launch, name="first", is_named=True)
    run_into(world, hook := At(moment, lambda: rivals.append(start_beside(world, other))))
    outcome = ending(world, *rivals)
    if written := Counter(tuple(row.values()) for row in read_json_files(folder)):
        assert not world.seen, "each query got some rows"
        best = max if "max" in sql else sum
        own = [(k, at) for k, at, _ in world.expected if k in "bc"]
        bits = {(k, at): [2**n for n in range(12) if v >> n & 1] for k, at, v in world.expected}
        assert written == Counter((*key, best(bits[key])) for key in own)
    return hook, outcome


def put_back(world, moment, backup_at):
    checkpoint, backup, rivals = world.project.checkpoint, world.project.root / "backup", []
    backup.mkdir()

    def back_up():
        if checkpoint.exists():
            shutil.copytree(checkpoint, backup, dirs_exist_ok=True)

    def restore():
        world.look()
        shutil.rmtree(checkpoint, ignore_errors=True)
        shutil.copytree(backup, checkpoint)
        rivals.append(world.random.random() < 0.5 and start_beside(world))

    saving, hook = At(backup_at, back_up), At(moment, restore)
    run_into(world, lambda: (saving(), hook()))
    return hook, ending(world, *rivals)


def checkpoint_deleted(world, moment):
    return put_back(world, moment, backup_at=10**6)


def checkpoint_restored(world, moment):
    return put_back(world, moment, backup_at=max(0, moment - world.random.choice([0, 3, 9, 40])))


def checkpoint_copied(world, moment):
    copy, rivals = world.project.root / "copied-checkpoint", []

    def start_copy():
        with suppress(FileNotFoundError):
            shutil.copytree(world.project.checkpoint, copy)
        world.checkpoints.append(copy)
        rivals.append(start_beside(world, replace(world.launch, checkpoint=str(copy))))

    run_into(world, hook := At(moment, start_copy))
    return hook, ending(world, *rivals)


def input_rewritten(world, moment):
    """A file is copied over itself or edited. If that stops the query, it is put back."""
    originals = {}
    world.spec["sources"][0]["watermark"]["delay"] = "1 minute"  # It may be read after later ones.
    world.launch = launch_of(world.spec)

    def rewrite():
        if not (paths := sorted(world.project.inbox.iterdir())):
            return
        path = world.random.choice(paths)
        data = originals[path] = path.read_bytes()
        edited = data.replace(b'"ts": ', b'"ts":  ', 1)
        if (content := world.random.choice([data, data, edited])) is data:
            path.write_bytes(content)
        else:
            world.project.add(content, path.name)

    try:
        world.finish(world.driver(hook := At(moment, rewrite)))
    except QueryError as error:
        if "Put it back" not in str(error):
            raise
        for path, data in originals.items():
            world.project.add(data, path.name)
        world.finish()
    return hook, EXACT


def outcomes_of(fault, root, step):
    outcomes = Counter()
    for moment in count(0, step):
        hook, outcome = fault(World(root / str(moment), 2000 + moment), moment)
        if not hook.fired:
            break
        outcomes[outcome] += 1
    return outcomes


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (another_query, {EXACT, REFUSED}),
        (checkpoint_deleted, {EXACT, REFUSED}),
        (checkpoint_restored, {EXACT, REFUSED}),
        (checkpoint_copied, {EXACT}),
        (input_rewritten, {EXACT}),
    ],
)
def test_a_mistake_ends_in_exact_output_or_a_refusal(fault, expected, tmp_path, request):
    outcomes = outcomes_of(fault, tmp_path, 1 if request.config.getoption("--long") else 13)
    assert outcomes.keys() >= expected


def test_the_simulation_notices_a_sink_that_trusts_any_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(Guard, "check", lambda *_, **__: None)
    with pytest.raises(AssertionError, match="written twice"):
        outcomes_of(checkpoint_deleted, tmp_path, 41)


def test_the_simulation_notices_a_checkpoint_that_takes_any_query(tmp_path, monkeypatch):
    monkeypatch.setattr("tailrace.driver.startup.identity._why_another", lambda *_: None)
    with pytest.raises(AssertionError):
        outcomes_of(another_query, tmp_path, 13)
