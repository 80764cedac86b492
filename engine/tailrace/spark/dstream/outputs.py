"""The outputs that are built in."""

from typing import TYPE_CHECKING, Any

from tailrace.checkpoint.blobs import unique_name
from tailrace.spark.dstream.batch import Batch
from tailrace.spark.dstream.rdd.save import RDD, Encoding

if TYPE_CHECKING:
    from tailrace.spark.dstream.context import SparkContext

_RULE = "-" * 43


def show(most: int, batch: Batch, rdd: RDD[Any]) -> None:
    taken = rdd.take(most + 1)
    lines = [
        _RULE,
        f"Time: {batch.time}",
        _RULE,
        *taken[:most],
        *(["..."] if len(taken) > most else []),
    ]
    print("\n".join(map(str, lines)) + "\n", flush=True)


class Files:
    """A folder for each batch, whose files appear only once the batch has committed."""

    def __init__(
        self, context: "SparkContext", prefix: str, suffix: str | None, encoding: Encoding
    ) -> None:
        self._storage = context.storage_for(prefix)
        self.folder, _, self._start = self._storage.resolve(f"{prefix}-").rpartition("/")
        self._end, self._encoding = f".{suffix}/" if suffix else "/", encoding

    def __call__(self, batch: Batch, rdd: RDD[Any]) -> None:
        staging_prefix = f"_staging/{batch.query_id}/{unique_name(batch.number)}"
        folder = f"{self._start}{batch.time_ms}{self._end}"
        batch.staged += rdd.stage(
            self._storage, self.folder, staging_prefix, folder, self._encoding
        )
