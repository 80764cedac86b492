"""Streaming k-means: a weighted mean of the old centres and a batch's points, with forgetting."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import numpy as np

from tailrace.dataflow.state_schema import Options
from tailrace.spark.dstream.mllib.learner import Learner, as_vector, matrix
from tailrace.spark.dstream.rdd.save import RDD
from tailrace.spark.dstream.rdd.serializer import public


@public
class StreamingKMeansModel:
    def __init__(self, clusterCenters: Iterable[Any], clusterWeights: Iterable[float]) -> None:
        self.centers = np.array([as_vector(center).toArray() for center in clusterCenters])
        self.clusterWeights = [float(weight) for weight in clusterWeights]
        if len(self.centers) != len(self.clusterWeights):
            raise ValueError("Each centre needs one weight.")

    @property
    def clusterCenters(self) -> np.ndarray:
        return self.centers

    @property
    def k(self) -> int:
        return len(self.centers)

    def predict(self, x: Any) -> Any:
        if isinstance(x, RDD):
            return x.map(self.predict)
        return int(self._distances(x).argmin())

    def computeCost(self, rdd: RDD[Any]) -> float:
        return float(rdd.map(lambda x: self._distances(x).min()).sum())

    def update(self, data: RDD[Any], decayFactor: float, timeUnit: str) -> Self:
        sums, counts = np.zeros_like(self.centers), np.zeros(self.k)
        for own_sums, own_counts in data.mapPartitions(partial(_assigned, self.centers)).collect():
            sums, counts = sums + own_sums, counts + own_counts
        discount = decayFactor ** (counts.sum() if _checked(timeUnit) == "points" else 1)
        weights = discount * np.array(self.clusterWeights) + counts
        total = np.maximum(weights, 1e-16)[:, None]
        centers = self.centers * (1 - counts[:, None] / total) + sums / total
        largest, smallest = weights.argmax(), weights.argmin()
        if weights[smallest] < 1e-8 * weights[largest]:  # Split the largest cluster.
            weights[[largest, smallest]] = (weights[largest] + weights[smallest]) / 2
            nudge = 1e-14 * np.maximum(abs(centers[largest]), 1)
            centers[[largest, smallest]] = centers[largest] + nudge, centers[largest] - nudge
        self.centers, self.clusterWeights = centers, weights.tolist()
        return self

    def _distances(self, x: Any) -> Any:
        return np.square(self.centers - as_vector(x).toArray()).sum(axis=1)


@public
class StreamingKMeans(Learner):
    _setter = "setInitialCenters or setRandomCenters"

    def __init__(self, k: int = 2, decayFactor: float = 1.0, timeUnit: str = "batches") -> None:
        self._k, self._decay, self._unit = k, decayFactor, _checked(timeUnit)

    def setK(self, k: int) -> Self:
        self._k = k
        return self

    def setDecayFactor(self, decayFactor: float) -> Self:
        self._decay = decayFactor
        return self

    def setHalfLife(self, halfLife: float, timeUnit: str) -> Self:
        self._unit = _checked(timeUnit)
        return self.setDecayFactor(0.5 ** (1 / halfLife))

    def setInitialCenters(self, centers: Iterable[Any], weights: Iterable[float]) -> Self:
        self.model = StreamingKMeansModel(centers, weights)
        return self

    def setRandomCenters(self, dim: int, weight: float, seed: int) -> Self:
        centers = np.random.RandomState(seed).randn(self._k, dim)
        return self.setInitialCenters(centers, [weight] * self._k)

    def learn(self, rdd: RDD[Any]) -> None:
        self.model.update(rdd, self._decay, self._unit)

    def _size(self) -> Options:
        centres, features = self.model.centers.shape
        return {"centres": centres, "features": features}


def _checked(unit: str) -> str:
    if unit not in ("batches", "points"):
        raise ValueError(f"timeUnit must be batches or points, not {unit}.")
    return unit


def _assigned(centers: np.ndarray, vectors: Iterable[Any]) -> list[Any]:
    points = matrix([as_vector(each).toArray() for each in vectors], centers.shape[1])
    nearest = np.argmin([np.square(points - center).sum(axis=1) for center in centers], axis=0)
    np.add.at(sums := np.zeros_like(centers), nearest, points)
    return [(sums, np.bincount(nearest, minlength=len(centers)))]
