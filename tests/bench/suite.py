"""The parts of the benchmark suite, and the file that keeps their results."""

import json
import statistics
import sys
import threading
import time
import traceback
from contextlib import ExitStack
from functools import cache, cached_property, partial

from tests.bench import bare, batch_engine, data, nexmark, nexmark_events, scaling, workload
from tests.bench.trial import CORES, MOST_RUNS, Engine, Failed
from tests.support import servers

ENGINES, BARE, DUCKDB = ("Tailrace", "Spark", "Flink"), "Bare", "DuckDB"
SIZES = {"ads": 5_000_000, "messages": 2_000_000, "words": 30_000_000, "events": 2_500_000}
WORKLOADS = {
    "files": workload.ADS,
    "startup": workload.FEW_ADS,
    "kafka": workload.ADS_FROM_KAFKA,
    "words": workload.WORDS,
    **nexmark.QUERIES,
    "varied": workload.VARIED_ADS,
}
EXTRAS = ["varied", "small", "cold", "memory"]
DEFAULT = [name for name in [*WORKLOADS, "scaling"] if name not in EXTRAS]
_SMALL_ROWS, _SMALL_BATCHES = 100, 60
_WARM_TOPIC = "few-ads"
_WITH_BAD_RECORDS = {"varied": ["ads"], "events": nexmark.STREAMS, "more_events": nexmark.STREAMS}


class Suite(ExitStack):
    """A result has `seconds` or `bytes`, and `answer`. Or it has `error`."""

    def __init__(self, folder, results, path, *, sizes, repeats, timeout_s):
        super().__init__()
        self._folder, self._results, self._path = folder, results, path
        self._repeats, self._timeout_s = repeats, timeout_s
        self._sizes = sizes | {"varied": sizes["ads"], "few": _SMALL_ROWS}
        self._sizes["more_events"] = sizes["events"] * nexmark.MORE_EVENTS
        self._sizes["batches"] = _SMALL_ROWS * _SMALL_BATCHES
        self._input, self._began = cache(self._generate), time.monotonic()

    def run(self, parts, engines):
        """One engine at a time, so that none takes from another's cores."""
        for name in (each.data for part, each in WORKLOADS.items() if part in parts):
            self._input(name)
        for name in engines:
            with Engine(name, timeout_s=self._timeout_s) as engine:
                for part in (part for part in WORKLOADS if part in parts):
                    self._note(part, name, partial(self.throughput, engine, part))
                if "small" in parts and name != "Flink":
                    self._note("small", name, partial(self.small_batches, engine))
            if name == "Tailrace":
                self._ceilings(parts)
            if "cold" in parts:
                self._note("cold", name, partial(self.cold_start, name))
            for part, copies in {"memory": 1, "tenfold": 10}.items() if "memory" in parts else ():
                self._note(part, name, partial(self.peak_memory, name, copies))

    def _ceilings(self, parts):
        if "files" in parts:
            decode = partial(bare.decode, self._input("ads"), self._sizes["ads"], CORES)
            self._note("files", BARE, decode)
            self._note("files", DUCKDB, partial(decode, among=[DUCKDB]))
            whole_query = partial(batch_engine.ad_count, self._input("ads"), CORES)
            self._note("files", batch_engine.NAME, whole_query)
        if "kafka" in parts:
            rows = self._sizes["messages"]
            self._note("kafka", BARE, lambda: bare.consume(self._kafka.address, rows, CORES))
        if "scaling" in parts and len(CORES) > 1:
            self._scaling()

    def _scaling(self):
        rows, rounds = self._sizes["ads"] * scaling.COPIES, self._repeats or scaling.ROUNDS
        try:
            folder = data.repeat(self._input("ads"), self._folder / "scaling", scaling.COPIES)
            results = scaling.measure(folder, rows, rounds, self._timeout_s)
        except Exception as error:
            results = dict.fromkeys((1, 2), (failure(error),) * 2)
        for count, (ours, theirs) in results.items():
            self._keep(f"cores-{count}", "Tailrace", ours)
            self._keep(f"cores-{count}", BARE, theirs)

    def _note(self, part, engine, measure):
        try:
            result = measure()
        except Exception as error:
            result = failure(error)
        if part in WORKLOADS:
            result["rows"] = self._sizes[WORKLOADS[part].data]
        self._keep(part, engine, result)

    def _keep(self, part, engine, result):
        self._results.setdefault(part, {})[engine] = result
        self._path.write_text(json.dumps(self._results, indent=1))
        outcome = result.get("error") or result.get("answer") or result["by"]
        print(
            f"{time.monotonic() - self._began:4.0f} s  {engine}, {part}: {outcome}", file=sys.stderr
        )

    def _generate(self, name):
        generate = {
            "words": data.generate_words,
            "events": nexmark_events.generate,
            "more_events": nexmark_events.generate,
            "varied": partial(data.generate, varied=True),
            "few": partial(data.generate, files=1),
            "batches": partial(data.generate, files=_SMALL_BATCHES),
        }.get(name, data.generate)
        generate(self._folder / name, self._sizes[name])
        for stream in _WITH_BAD_RECORDS.get(name, ()):
            data.add_bad_records(self._folder / name / stream)
        return self._folder / name

    @cached_property
    def _kafka(self):
        (home := self._folder / "kafka").mkdir(exist_ok=True)
        broker = self.enter_context(servers.Kafka(home).running())
        data.fill_topic(broker, self._input("messages"))
        data.fill_topic(broker, self._input("messages"), _WARM_TOPIC, files=2)
        return broker

    def throughput(self, engine, part):
        options = {}
        if part == "kafka":
            options = {"brokers": self._kafka.address, "topic": workload.TOPIC}
            options["warm_up"] = {"topic": _WARM_TOPIC}
        # One run would be too few for the figure that is quoted most.
        chosen, repeats = WORKLOADS[part], self._repeats or (MOST_RUNS if part == "files" else None)
        return engine.measure(chosen, self._input(chosen.data), repeats, **options)

    def small_batches(self, engine):
        folder = self._input("batches")
        arrivals = [[str(path)] for path in sorted((folder / "ads").iterdir())]
        result = engine.run(workload.ADS, folder, arrivals=arrivals)
        return {"seconds": statistics.median(result["batches"][-20:]), "answer": result["answer"]}

    def cold_start(self, name, **options):
        times = []
        for _ in range(self._repeats or 3):
            with Engine(name, is_lean=True, **options) as engine:
                result = engine.run(workload.ADS, self._input("few"))
            times.append(result["done_at"] - result["began"])
        return {"seconds": statistics.median(times), "runs": times, "answer": result["answer"]}

    def peak_memory(self, name, copies=1, **options):
        if not (folder := self._folder / f"copies-{copies}").exists():
            data.repeat(self._input("ads"), folder, copies)
        samples, done = [], threading.Event()
        with Engine(name, is_lean=True, **options) as engine:

            def watch():
                while not done.wait(0.05):
                    samples.append(engine.total(lambda process: process.memory_full_info().pss))

            threading.Thread(target=watch).start()
            try:
                result = engine.run(workload.ADS, folder)
            finally:
                done.set()
        return {"bytes": max(samples), "answer": result["answer"]}


def failure(error):
    return {"error": str(error) if isinstance(error, Failed) else traceback.format_exc()}
