"""What all streaming learners share."""

import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np
from pyspark.mllib.linalg import SparseVector, Vectors

from tailrace.checkpoint.blobs import read_blob, write_blob
from tailrace.checkpoint.records import Run
from tailrace.dataflow.state_schema import Options
from tailrace.errors import requires_extra
from tailrace.spark.dstream.batch import Batch, StreamState
from tailrace.spark.dstream.rdd.save import RDD
from tailrace.spark.dstream.rdd.serializer import loads
from tailrace.spark.dstream.stream import DStream
from tailrace.storage import Store


class Learner:
    """A batch is scored with the model from before that batch."""

    model: Any = None
    _setter: str

    def latestModel(self) -> Any:
        return self.model

    def trainOn(self, dstream: DStream[Any]) -> None:
        self._check(dstream)
        saved = _SavedModel(self, type(self).__name__, self._size())
        dstream.derived(lambda _, rdd: rdd, [saved]).output("trainOn", saved.train)

    def predictOn(self, dstream: DStream[Any]) -> DStream[Any]:
        self._check(dstream)
        return dstream.transform(lambda rdd: rdd.map(self.model.predict))

    def predictOnValues(self, dstream: DStream[Any]) -> DStream[Any]:
        self._check(dstream)
        return dstream.transform(lambda rdd: rdd.mapValues(self.model.predict))

    def learn(self, rdd: RDD[Any]) -> None:
        raise NotImplementedError

    def _size(self) -> Options:
        raise NotImplementedError

    def _check(self, dstream: DStream[Any]) -> None:
        if not isinstance(dstream, DStream):
            raise TypeError(f"A DStream is needed, not a {type(dstream).__name__}.")
        if self.model is None:
            raise ValueError(f"The model has no starting point. Call {self._setter} first.")


class _SavedModel(StreamState):
    def __init__(self, learner: Learner, function: str, size: Options) -> None:
        super().__init__("model", function=function, **size)
        self._learner, self._first, self._saved = learner, b"", b""

    def restore(self, runs: list[Run], checkpoint: Store) -> None:
        self.runs, self._first = runs, self._first or pickle.dumps(self._learner.model)
        self._saved = read_blob(checkpoint, runs[0].blob) if runs else self._first
        vars(self._learner.model).update(vars(loads(self._saved)))

    def train(self, batch: Batch, rdd: RDD[Any]) -> None:
        self._learner.learn(rdd)
        if (data := pickle.dumps(self._learner.model)) != self._saved:
            blob = write_blob(batch.checkpoint, batch.number, "model", data)
            run = Run(
                blob, batch.number, 1, 0, 0, earliest_us=None, latest_us=None, row_bytes=blob.size
            )
            self.runs, self._saved = [run], data


def as_vector(values: Any) -> Any:
    return values if hasattr(values, "toArray") else Vectors.dense(values)


def matrix(vectors: Sequence[Any], width: int) -> Any:
    """A row for each vector. It is sparse if they all are."""
    if odd := next((len(each) for each in vectors if len(each) != width), None):
        raise ValueError(f"The model has {width} features, but a vector has {odd}.")
    if not (vectors and all(isinstance(each, SparseVector) for each in vectors)):
        return np.array([as_vector(each).toArray() for each in vectors]).reshape(-1, width)
    with requires_extra("ml"):
        from scipy.sparse import csr_array  # type: ignore[import-untyped]
    values, places = (
        np.concatenate([getattr(v, n) for v in vectors]) for n in ("values", "indices")
    )
    starts = np.cumsum([0, *(len(each.indices) for each in vectors)])
    return csr_array((values, places, starts), shape=(len(vectors), width))
