import os
import shutil
import stat
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from tailrace import QueryError, temporary

HOLD = "from tailrace import temporary; print(temporary.folder(), flush=True); input()"


@pytest.fixture(autouse=True)
def tmpdir_is_ours(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@contextmanager
def another_process():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLD], **pipes) as process:
        yield process, Path(process.stdout.readline().strip())
        process.communicate("\n")


def test_only_the_folders_of_dead_processes_are_removed(tmp_path):
    (users_own := tmp_path / "tailrace-notes").mkdir()
    with another_process() as (_, living), another_process() as (killed, left):
        killed.kill()
        killed.wait()
        assert left.exists()
        own = temporary.folder()
        assert set(tmp_path.iterdir()) == {users_own, living, own}
    assert set(tmp_path.iterdir()) == {users_own, own}


def test_the_folder_is_private_whatever_the_umask_and_comes_back(tmp_path):
    before = os.umask(0)
    try:
        assert stat.S_IMODE(temporary.folder().stat().st_mode) == 0o700
        rows = temporary.mapped(b"before")
        shutil.rmtree(tmp_path)
        assert (rows.to_pybytes(), temporary.mapped(b"after").to_pybytes()) == (b"before", b"after")
        assert stat.S_IMODE(temporary.folder().stat().st_mode) == 0o700
    finally:
        os.umask(before)


def test_a_full_disk_names_the_folder(tmp_path):
    full = f"temporary files in {tmp_path}: No space left on device. .* set TMPDIR"
    with pytest.raises(QueryError, match=full), temporary.translating_errors():
        Path("/dev/full").write_bytes(b"x")
