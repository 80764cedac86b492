"""Ad-count with S3 answering in 30 ms, beside local disk. See docs/performance.md."""

import argparse
import asyncio
import os
import tempfile
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np
import tailrace
from tailrace.spec.storage import S3
from tailrace.storage import Storage
from tailrace.storage.credentials import s3_access

from tests.bench import data, workload
from tests.support import servers


def delaying(port, seconds):
    """A port at which each request to the given one is held up. Its body is not."""

    async def copy(reader, writer, turn, is_request):
        with suppress(OSError):
            while chunk := await reader.read(1 << 20):
                if is_request and turn.is_set():
                    await asyncio.sleep(seconds)
                turn.clear() if is_request else turn.set()
                writer.write(chunk)
                await writer.drain()
        writer.close()

    async def relay(reader, writer):
        answers, requests = await asyncio.open_connection("127.0.0.1", port, limit=1 << 22)
        (turn := asyncio.Event()).set()
        await asyncio.gather(copy(reader, requests, turn, True), copy(answers, writer, turn, False))

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(relay, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return server.sockets[0].getsockname()[1]


def drain(folder, ads, root, port):
    """Rows a second, while batches follow one another and from start to end, and the answer."""
    source = {
        "name": "ads",
        "files": {"path": ads},
        "schema": workload.SCHEMA,
        "computed": {"ts": workload.EVENT_TIME},
        "watermark": {"column": "ts", "delay": workload.DELAY},
    }
    campaigns = {"files": {"path": f"{folder}/campaigns"}, "schema": workload.CAMPAIGNS_SCHEMA}
    spec = {
        "sources": [source],
        "tables": [{"name": "campaigns", **campaigns}],
        "sql": workload.SQL,
        "outputMode": "update",
        "sink": {"memory": {}},
        "checkpoint": {"location": f"{root}/{uuid.uuid4().hex}"},
        "storage": {"s3": {"endpoint": f"http://127.0.0.1:{port}"}},
    }
    began = time.perf_counter()
    with tailrace.start({"spec": spec}) as query:
        query.process_all_available()
        seconds = time.perf_counter() - began
        batches = [each for each in query.recent_progress if each.counts.input_rows]
    rows = [each.counts.input_rows for each in batches]
    sustained = sum(rows[1:-1]) / (batches[-1].time_ms - batches[1].time_ms) * 1000
    final = {
        tuple(row)[:2]: row[2]
        for row in sorted(tuple(r.values()) for r in query.table().to_pylist())
    }
    return (sustained, batches[-1].totals.input_rows / seconds), sorted(final.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rows", type=int, default=5_000_000, help="on disk, each is read ten times"
    )
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, servers.Minio(name).running() as minio:
        folder, slow = Path(name, "data"), delaying(minio.port, 0.03)
        os.environ |= {"AWS_ACCESS_KEY_ID": minio.user, "AWS_SECRET_ACCESS_KEY": minio.password}
        data.generate(folder, given.rows, varied=False)
        minio.make_bucket("bench")
        bucket = Storage(folder, s3_access(S3(endpoint=minio.endpoint))).open("s3://bench/ads")
        tenfold = data.repeat(folder, Path(name, "tenfold"), 10)
        for path in (folder / "ads").iterdir():
            for copy in range(3):
                bucket.put(f"{copy}-{path.name}", path.read_bytes())
        os.sync()
        local, remote = f"{tenfold}/ads", "s3://bench/ads"
        cases = {
            "All on local disk": (10, local, folder / "checkpoints", slow),
            "Checkpoint on S3 at 30 ms": (10, local, "s3://bench/checkpoints", slow),
            "All on S3 with no delay": (
                3,
                remote,
                "s3://bench/checkpoints",
                delaying(minio.port, 0),
            ),
            "All on S3 at 30 ms": (3, remote, "s3://bench/checkpoints", slow),
        }
        rates, answers = {label: [] for label in cases}, {}
        drain(folder, *cases["Checkpoint on S3 at 30 ms"][1:])
        for _ in range(given.rounds):
            for label, (copies, *where) in cases.items():
                figures, answer = drain(folder, *where)
                assert answers.setdefault(copies, answer) == answer, "the answers differ"
                rates[label].append(figures)
    print("| M rows/s | Sustained | Of local disk | Start to end | Of local disk |")
    print("|---" * 5 + "|")
    for label, each in rates.items():
        shares = np.median(np.divide(each, rates["All on local disk"]), axis=0)
        cells = zip(np.median(each, axis=0) / 1e6, shares, strict=True)
        print(f"| {label} |", *(f"{rate:.2f} | {share:.2f} |" for rate, share in cells))


if __name__ == "__main__":
    main()
