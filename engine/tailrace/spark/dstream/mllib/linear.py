"""Linear and logistic regression by gradient descent. Each batch continues from the last."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import numpy as np

from tailrace.dataflow.state_schema import Options
from tailrace.spark.dstream.mllib.learner import Learner, as_vector, matrix
from tailrace.spark.dstream.rdd.save import RDD
from tailrace.spark.dstream.rdd.serializer import public
from tailrace.spark.dstream.rdd.steps import Function, identity


@public
class LabeledPoint:
    def __init__(self, label: float, features: Any) -> None:
        self.label, self.features = float(label), as_vector(features)

    def __str__(self) -> str:
        return f"({self.label},{self.features})"

    def __repr__(self) -> str:
        return f"LabeledPoint({self.label}, {self.features})"


@public
class LinearRegressionModel:
    def __init__(self, weights: Any, intercept: float = 0.0) -> None:
        self.weights, self.intercept = as_vector(weights), float(intercept)

    def predict(self, x: Any) -> Any:
        if isinstance(x, RDD):
            return x.map(self.predict)
        return self._outcome(self.weights.dot(as_vector(x)) + self.intercept)

    def _outcome(self, margin: Any) -> Any:
        return margin

    def __repr__(self) -> str:
        return f"(weights={self.weights}, intercept={self.intercept!r})"


@public
class LogisticRegressionModel(LinearRegressionModel):
    threshold: float | None = 0.5
    numClasses = 2

    @property
    def numFeatures(self) -> int:
        return len(self.weights)

    def setThreshold(self, value: float) -> None:
        self.threshold = value

    def clearThreshold(self) -> None:
        self.threshold = None

    def _outcome(self, margin: Any) -> Any:
        chance = float(_logistic(margin))
        return chance if self.threshold is None else int(chance > self.threshold)


@public
class StreamingLinearRegressionWithSGD(Learner):
    _setter, _kind, _link = "setInitialWeights", LinearRegressionModel, staticmethod(identity)
    regParam = 0.0

    def __init__(
        self,
        stepSize: float = 0.1,
        numIterations: int = 50,
        miniBatchFraction: float = 1.0,
        convergenceTol: float = 0.001,
    ) -> None:
        self.stepSize, self.numIterations = stepSize, numIterations
        self.miniBatchFraction, self.convergenceTol = miniBatchFraction, convergenceTol

    def setInitialWeights(self, initialWeights: Any) -> Self:
        self.model = self._kind(initialWeights)
        return self

    def learn(self, rdd: RDD[Any]) -> None:
        weights, has_stepped = self.model.weights.toArray(), False
        is_binary = self._kind is LogisticRegressionModel
        tables = rdd.mapPartitions(partial(_table, len(weights), is_binary)).cache()
        for iteration in range(1, self.numIterations + 1):
            slope = partial(_gradient, self._link, weights, self.miniBatchFraction, iteration)
            if not (parts := tables.mapPartitionsWithIndex(slope).collect()):
                return
            total, count = map(sum, zip(*parts, strict=True))
            if count:
                step, before = self.stepSize / math.sqrt(iteration), weights
                weights = weights * (1 - step * self.regParam) - step * total / count
                scale = max(float(np.linalg.norm(weights)), 1)
                if has_stepped and np.linalg.norm(weights - before) < self.convergenceTol * scale:
                    break
                has_stepped = True
        self.model.weights = as_vector(weights)

    def _size(self) -> Options:
        return {"features": len(self.model.weights)}


def _logistic(value: Any) -> Any:
    return np.exp(-np.logaddexp(0, -value))


@public
class StreamingLogisticRegressionWithSGD(StreamingLinearRegressionWithSGD):
    _kind, _link = LogisticRegressionModel, staticmethod(_logistic)

    def __init__(
        self,
        stepSize: float = 0.1,
        numIterations: int = 50,
        miniBatchFraction: float = 1.0,
        regParam: float = 0.0,
        convergenceTol: float = 0.001,
    ) -> None:
        super().__init__(stepSize, numIterations, miniBatchFraction, convergenceTol)
        self.regParam = regParam


def _table(width: int, is_binary: bool, points: Iterable[LabeledPoint]) -> list[Any]:
    held = list(points)
    labels = np.array([point.label for point in held])
    if is_binary and not np.isin(labels, (0, 1)).all():
        raise ValueError("The labels for logistic regression must be 0 or 1.")
    return [(matrix([point.features for point in held], width), labels)] if held else []


def _gradient(
    link: Function, weights: Any, fraction: float, iteration: int, index: int, tables: Iterable[Any]
) -> Iterable[Any]:
    for features, labels in tables:
        chosen = np.random.default_rng([iteration, index]).random(len(labels)) < fraction
        yield features.T @ ((link(features @ weights) - labels) * chosen), chosen.sum()
