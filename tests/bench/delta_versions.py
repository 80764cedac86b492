"""What a long Delta log costs a batch: python -m tests.bench.delta_versions [VERSIONS].

One query appends to a table and another follows it, on the real batch loop in this process. CPU
time counts the background too: compaction, and the log's checkpoints.
"""

import sys
import tempfile
import time

from tailrace.connectors.delta.folder import TableFolder
from tailrace.connectors.delta.snapshot import existing

from tests.support.local import Project, running

VERSIONS, WINDOW = 10_000, 200


def main():
    last = int(sys.argv[1]) if sys.argv[1:] else VERSIONS
    with tempfile.TemporaryDirectory(prefix="delta-versions-") as root:
        project, table = Project(root), {"delta": {"path": f"{root}/table"}}
        rate = {"name": "t", "rate": {"rowsPerSecond": 100}}
        follower = project.spec(
            {"name": "t"} | table,
            "SELECT count(value) FROM t",
            outputMode="complete",
            checkpoint={"location": f"{root}/follower"},
        )
        with (
            running(project.spec(rate, sink=table), executors=1) as writing,
            running(follower, executors=1) as reading,
        ):
            folder = TableFolder.at(f"{root}/table", writing.launch.storage)

            def batches(count, *queries):
                began = time.process_time()
                for _ in range(count):
                    writing.clock.ahead_s += 1
                    for query in queries:
                        query.loop.step()
                        query.events.clear()
                return (time.process_time() - began) / count * 1000

            for version in (100, last):
                while (behind := version - existing(folder).version) > 0:
                    batches(min(behind, 100), writing)
                reading.drain()
                append_ms = batches(WINDOW, writing)
                reading.drain()
                both_ms, files = batches(WINDOW, writing, reading), existing(folder).files
                print(
                    f"From version {version:,}: {append_ms:.1f} ms of CPU to append a batch, "
                    f"{both_ms:.1f} ms to append and stream it. The table has {len(files)} files."
                )


if __name__ == "__main__":
    main()
