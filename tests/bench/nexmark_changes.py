"""All of Nexmark beside Flink, with the queries that revise their results written as they are.

Those run with outputMode changes, into a sink that drops its rows, as Nexmark's own do. Their
answers are compared in a further run over a fifth of the input. Flink cannot run q6, so its answer
is compared with DuckDB's.
"""

import argparse
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

import duckdb

from tests.bench import nexmark, nexmark_events
from tests.bench.trial import WARM_UP_SHARE, Engine, Failed, answer

_VALID_BIDS = """
    FROM auction a JOIN bid b ON a.id = b.auction
        AND b.event_time BETWEEN a.event_time AND a.expires
"""
_DAY = "date_format(ts, 'yyyy-MM-dd')"
_BID = "auction, bidder, price, channel, url, event_time, extra"


def _top(columns, rows, keys, order, count):
    return f"""
        SELECT {columns} FROM (
            SELECT *, row_number() OVER (PARTITION BY {keys} ORDER BY {order}) AS place FROM {rows}
        ) WHERE place <= {count}
    """


# Each order ends in enough columns to settle ties, so that the answers can be compared.
_WINNERS = _top(
    f"id, {nexmark.OFFER}",
    f"({nexmark.OFFERS.partition(', b.ts')[0]} {_VALID_BIDS})",
    "id",
    "price DESC, earliness DESC, bid_extra",
    1,
)
REVISING = {
    4: f"""
        SELECT category, avg(CAST(price AS DOUBLE)) AS price FROM (
            SELECT max(price) AS price, category {_VALID_BIDS} GROUP BY a.id, category
        ) GROUP BY category
    """,
    6: f"""
        SELECT seller, avg(price) OVER (
            PARTITION BY seller ORDER BY earliness DESC, id
            ROWS BETWEEN 10 PRECEDING AND CURRENT ROW
        ) AS price FROM ({_WINNERS})
    """,
    9: _WINNERS,
    15: f"SELECT {_DAY} AS dt, {nexmark.DISTINCT_COUNTS} FROM bid GROUP BY {_DAY}",
    16: f"""
        SELECT channel, {_DAY} AS dt, {nexmark.LAST_MINUTE}, {nexmark.DISTINCT_COUNTS}
        FROM bid GROUP BY channel, {_DAY}
    """,
    17: f"""
        SELECT auction, {_DAY} AS dt, {nexmark.BIDS}, {nexmark.PRICES}
        FROM bid GROUP BY auction, {_DAY}
    """,
    18: _top(_BID, "bid", "bidder, auction", "event_time DESC, extra", 1),
    19: _top(f"{_BID}, place", "bid", "auction", "price DESC, extra", 10),
}


def workload_of(number):
    if number not in REVISING:
        return nexmark.QUERIES[f"q{number}"]
    like = nexmark.QUERIES[f"q{9 if number == 6 else number}"]
    return replace(like, sql=REVISING[number], flink=None, has_watermark=False, sink="discarded")


def measure(engine, workload, folder, repeats):
    result = engine.measure(workload, folder, repeats)
    if workload.sink == "discarded":
        kept = replace(workload, sink="changes")
        result["answer"] = engine.run(kept, folder, WARM_UP_SHARE, digest=_net_answer)["answer"]
    return result


def _net_answer(job):
    """Flink prints each change, after its kind."""
    path = Path(job.root, "rows.csv")
    rows = duckdb.read_csv(str(path), header=True)
    if rows.columns[0] == "change":
        net = "SELECT * EXCLUDE (change), sum(if(change LIKE '+%', 1, -1)) AS copies"
        net = (
            f"SELECT * EXCLUDE (copies) FROM ({net} FROM rows GROUP BY ALL), range(copies::BIGINT)"
        )
        rows.query("rows", net).select("* EXCLUDE (range)").write_csv(f"{path}.net")
        Path(f"{path}.net").replace(path)
    elif job.workload.sql == REVISING[6]:
        with duckdb.connect() as database:
            for name in job.workload.streams:
                database.read_json(f"{job.root}/{name}/*.json").create_view(name)
            ours = answer(job)
            database.sql(job.workload.sql).write_csv(str(path))
        if ours != answer(job):
            raise Failed("q6 differs from DuckDB's answer")
    return answer(job)


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.bench.nexmark_changes", description=__doc__
    )
    parser.add_argument("--events", type=int, default=2_500_000)
    parser.add_argument("--only", type=int, nargs="+", default=range(23))
    parser.add_argument("--repeats", type=int)
    given, results, ratios = parser.parse_args(), {}, []
    with tempfile.TemporaryDirectory(prefix="nexmark-") as folder:
        nexmark_events.generate(Path(folder), given.events)
        for name in ("Tailrace", "Flink"):
            with Engine(name) as engine:
                for n in (n for n in given.only if (name, n) != ("Flink", 6)):
                    results[name, n] = measure(engine, workload_of(n), Path(folder), given.repeats)
    print("| Query | Tailrace, s | Flink, s | Ratio | Ratio of CPU time |\n|---|---|---|---|---|")
    for n in given.only:
        ours, theirs = results["Tailrace", n], results.get(("Flink", n))
        if theirs is None:
            print(f"| q{n} | {ours['seconds']:.2f} | | | |")
            continue
        if ours["answer"] != theirs["answer"]:
            raise Failed(f"q{n}: {ours['answer']} here, and {theirs['answer']} on Flink")
        ratios.append([theirs[figure] / ours[figure] for figure in ("seconds", "cpu_s")])
        times = f"{ours['seconds']:.2f} | {theirs['seconds']:.2f}"
        print(f"| q{n} | {times} | {ratios[-1][0]:.1f} | {ratios[-1][1]:.1f} |")
    means = (statistics.geometric_mean(each) for each in zip(*ratios, strict=True))
    print("| Geometric mean | | | {:.2f} | {:.2f} |".format(*means))


if __name__ == "__main__":
    main()
