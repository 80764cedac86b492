"""What files that have been read cost a batch: python -m tests.bench.many_files [FILES].

It runs the real batch loop in this process, so that Ray's overhead hides nothing.
"""

import os
import sys
import tempfile
import time
from dataclasses import replace
from statistics import median

from tests.support.local import Project, running

FILES, ROUNDS = 100_000, 15


def bare_listing(folder):
    """The least that can tell which files have grown."""
    with os.scandir(folder) as children:
        return sum(child.stat().st_size for child in children)


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def take_as_read(query):
    """Plan and commit what is there, but spare the executors the reading."""
    run = query.pool.submit
    query.pool.submit = lambda job, tasks, *rest: run(
        job, [replace(t, shares={}) for t in tasks], *rest
    )
    query.drain()
    query.pool.submit = run


def measure(root, files):
    """Median seconds for a batch of one new file, and for a listing of the same folder."""
    project, times = Project(root), []
    for number in range(files):
        (project.inbox / f"seen-{number:06}.txt").write_bytes(b"line\n")
    spec = project.spec(project.source(None), "SELECT count(value) FROM t", outputMode="complete")
    with running(spec, executors=1) as query:
        take_as_read(query)
        for _ in range(ROUNDS):
            project.add(b"line\n")
            times.append([seconds(query.loop.step), seconds(lambda: bare_listing(project.inbox))])
    assert query.rows() == [(ROUNDS,)]
    return map(median, zip(*times, strict=True))


def main():
    files = int(sys.argv[1]) if sys.argv[1:] else FILES
    with tempfile.TemporaryDirectory(prefix="many-files-") as folder:
        alone_s, _ = measure(f"{folder}/few", 0)
        batch_s, bare_s = measure(f"{folder}/many", files)
    print(
        f"A batch of one file: {alone_s * 1000:.0f} ms alone, {batch_s * 1000:.0f} ms beside them."
    )
    print(f"A bare listing of the {files:,} seen files: {bare_s * 1000:.0f} ms.")
    print(f"They slow a batch by {(batch_s - alone_s) / bare_s:.2f} bare listings.")


if __name__ == "__main__":
    main()
