"""Has Spark export its state, so that nothing here knows its binary formats."""

import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tailrace import temporary
from tailrace.datatypes import Type, relabel
from tailrace.errors import Refused
from tailrace.spark.connect import types
from tailrace.spark.migration.spark_checkpoint import NotCarried, SparkCheckpoint
from tailrace.storage.concurrency import map_concurrently

_ROWS_AT_ONCE = 250_000
_OF_THE_CLIENT = (
    "SPARK_HOME",
    "SPARK_REMOTE",
    "SPARK_CONNECT_MODE_ENABLED",
    "SPARK_API_MODE",
    "PYTHONPATH",
)


class SparkField(NamedTuple):
    column: str
    """Its name in the exported files."""
    name: str
    type: Type

    def __str__(self) -> str:
        return f"{self.name} {self.type}"

    def of(self, rows: pa.Table) -> pa.Array:
        values = rows[self.column].cast(self.type.arrow())
        return relabel(values, self.type.internal()).combine_chunks()


@dataclass(frozen=True, eq=False)
class SparkState:
    """One operator's state, or that of one side of a join."""

    operator: str
    side: str
    keys: list[SparkField]
    values: list[SparkField]
    folder: Path

    def parts(self) -> Iterator[pa.Table]:
        for path in sorted(self.folder.glob("*.parquet")):
            with pq.ParquetFile(path) as file:
                yield from (pa.table(rows) for rows in file.iter_batches(_ROWS_AT_ONCE))


@dataclass(frozen=True)
class Exporter:
    spark_python: str | None

    def __call__(self, checkpoints: Sequence[SparkCheckpoint]) -> list[Path]:
        """Spark gets local copies. So it needs no jars or logins, and cannot change its files."""
        if not self.spark_python:
            raise Refused(
                "The job has state, which only Spark 4 can export. Add --spark-python PYTHON, with "
                "a Python that has the package pyspark, version 4 or later, and finds Java."
            )
        scratch = temporary.folder() / "exports"
        folders = [scratch / str(n) for n in range(len(checkpoints))]
        for spark, folder in zip(checkpoints, folders, strict=True):
            _copy(spark, folder / "checkpoint")
        job = Path(__file__).with_name("export_job.py").read_text(encoding="utf-8")
        environment = {k: v for k, v in os.environ.items() if k not in _OF_THE_CLIENT}
        try:
            done = subprocess.run(
                [self.spark_python, "-", *map(str, folders)],
                input=job,  # As a file, it would import our modules beside it.
                env=environment | {"PYSPARK_PYTHON": self.spark_python},
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
            )
        except OSError as error:
            raise Refused(f"--spark-python {self.spark_python}: {error.strerror}.") from None
        if done.returncode:
            said = "\n".join(done.stderr.strip().splitlines()[-8:])
            raise Refused(
                f"{self.spark_python} could not export the state. It needs the package pyspark, "
                f"version 4 or later, and Java. Nothing was written. It said:\n{said}"
            )
        return folders


def _copy(spark: SparkCheckpoint, target: Path) -> None:
    def copy(key: str) -> None:
        (path := target / key).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(store.get(key))

    store = spark.store
    keys = [entry.key for name in ("offsets", "commits", "state") for entry in store.entries(name)]
    map_concurrently(copy, ["metadata", *keys], is_remote=store.is_remote)


def states_in(folder: Path) -> list[SparkState]:
    states = []
    for store in json.loads((folder / "stores.json").read_text(encoding="utf-8")):
        if error := store.get("error"):
            raise NotCarried(f"Spark cannot export its operator {store['operator']}: {error}")
        keys, values = (
            [SparkField(column, name, types.from_text(kind)) for column, name, kind in store[part]]
            for part in ("key", "value")
        )
        states.append(
            SparkState(store["operator"], store["side"], keys, values, folder / store["folder"])
        )
    return states
