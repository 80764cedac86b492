"""Ad count as one batch query on chDB, which keeps no checkpoint and has no watermark."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.bench.trial import MOST_RUNS, answer, staged, summary
from tests.bench.workload import ADS

NAME = "chDB"
_SQL = """
    SELECT campaign_id, intDiv(event_time, 10000) * 10 AS start, count() AS n
    FROM file('{root}/ads/*.json', JSONEachRow,
        'ad_id String, event_type String, event_time Int64') AS ads
    JOIN file('{root}/campaigns/*.json', JSONEachRow,
        'ad_id String, campaign_id String') AS campaigns USING ad_id
    WHERE event_type = 'view' GROUP BY campaign_id, start
    SETTINGS max_threads = {threads}, input_format_parallel_parsing = {splits_files}
"""


def ad_count(folder, cores):
    """The faster of its two ways to use the cores: on several files, or on the parts of one."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, os.sched_setaffinity, (0, cores)) as process:
        ways = [
            [process.submit(_run, folder, len(cores), way).result() for _ in range(1 + MOST_RUNS)]
            for way in (0, 1)
        ]
    return min((summary(runs[1:]) for runs in ways), key=lambda each: each["seconds"])


def _run(folder, threads, splits_files):
    import chdb

    with staged(ADS, folder) as job:
        sql = _SQL.format(root=job.root, threads=threads, splits_files=splits_files)
        began, cpu_before = time.perf_counter(), time.process_time()
        rows = chdb.query(sql, "CSVWithNames").bytes()
        times = {"seconds": time.perf_counter() - began, "cpu_s": time.process_time() - cpu_before}
        Path(job.root, "rows.csv").write_bytes(rows)
        return times | {"answer": answer(job)}
