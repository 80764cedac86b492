"""Files that are saved anew, on disks that hand out a deleted file's inode again."""

import json
import random

import pytest
from tailrace.storage.local import LocalStore

from tests.support.local import run, running
from tests.unit.test_files_source import values


class Disk:
    """Holds on to freed inodes, so that the test says which one a new file gets."""

    def __init__(self, project, has_births):
        self._inbox, self._spare = project.inbox, project.root / "spare"
        self._spare.mkdir()
        self.has_births, self.births = has_births, {}

    def free(self):
        return sorted(int(p.name) for p in self._spare.iterdir() if p.stat().st_nlink == 1)

    def save(self, name, numbers, inode, *, is_new=True):
        held, draft = self._spare / str(inode), self._spare.with_name("draft")
        held.write_text("".join(f"{json.dumps({'v': number})}\n" for number in numbers))
        if is_new:
            self.births[held.stat().st_ino] = self.births.get(held.stat().st_ino, 0) + 1
        draft.hardlink_to(held)
        draft.replace(self._inbox / name)


@pytest.fixture(params=["with births", "without births"])
def disk(request, project, monkeypatch):
    disk = Disk(project, request.param == "with births")

    def birth(store, key):
        inode = (project.inbox / key).stat().st_ino
        return str(disk.births[inode]) if disk.has_births else ""

    monkeypatch.setattr(LocalStore, "birth", birth)
    return disk


@pytest.fixture
def spec(project):
    return project.spec(project.source("v INT"))


@pytest.mark.parametrize("is_new", [True, False])
def test_saves_that_alternate_between_two_inodes_give_each_line_once(disk, spec, is_new):
    for count in range(6):
        disk.save("saved.json", range(count + 1), count % 2, is_new=is_new or count < 2)
        assert values(run(spec)) == [count]


def test_content_that_was_replaced_is_new_when_it_comes_again(disk, spec):
    for inode, content in [(0, [1]), (1, [7]), (0, [1, 2]), (1, [7])]:
        disk.save("saved.json", content, inode)
        assert values(run(spec)) == content


def test_a_save_onto_the_inode_of_a_rotated_and_deleted_file_goes_on(project, disk, spec):
    disk.save("app.log", [1], 0)
    run(spec)
    rotated = (project.inbox / "app.log").rename(project.inbox / "app.log.1")
    disk.save("app.log", [2], 1)
    assert values(run(spec)) == [2]
    rotated.unlink()
    disk.save("app.log", [2, 3], 0)
    assert values(run(spec)) == [3]


def test_a_new_file_on_the_inode_of_an_earlier_save_is_read_whole(disk, spec):
    for inode, content in [(0, [1]), (1, [1, 2])]:
        disk.save("saved.json", content, inode)
        run(spec)
    disk.save("other.json", [1, 5], 0)
    assert values(run(spec)) == [1, 5]


@pytest.mark.parametrize("seed", range(5))
def test_any_saves_and_restarts_read_each_line_once(disk, spec, seed):
    """Only births tell a rename from a save when files start alike."""
    firsts = [0, 0, 0] if disk.has_births else [-2, -1, 0]
    files = {name: [first] for name, first in zip("abc", firsts, strict=True)}
    chance = random.Random(seed)
    for inode, name in enumerate(files):
        disk.save(name, files[name], inode)
    seen = values(run(spec))
    for step in range(5):
        with running(spec) as query:
            for value in range(1 + step * 8, 9 + step * 8):
                files[name := chance.choice("abc")].append(value)
                disk.save(name, files[name], chance.choice([*disk.free(), 3 + value]))
                if chance.random() < 0.6:
                    query.drain()
        seen += values(query)
    assert sorted(seen + values(run(spec))) == [*firsts, *range(1, 41)]
