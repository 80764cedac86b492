"""Maps the modules of classic jobs, such as `pyspark.streaming` and `py4j`, to our own."""

import sys
from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import pyspark

from tailrace.spark import dstream
from tailrace.spark.classic import findspark
from tailrace.spark.classic.jvm import gateway, java_object

_CORE = {
    "context": "SparkContext",
    "rdd": "RDD portable_hash",
    "broadcast": "Broadcast",
    "files": "SparkFiles",
}
_NAMES = {
    **_CORE,
    **{f"core.{module}": names for module, names in _CORE.items()},
    "core": "",
    "streaming": "StreamingContext DStream StreamingListener Receiver",
    "streaming.context": "StreamingContext",
    "streaming.dstream": "DStream",
    "streaming.listener": "StreamingListener",
    "streaming.kafka": "KafkaUtils KafkaMessageAndMetadata OffsetRange TopicAndPartition "
    "utf8_decoder",
    "streaming.kinesis": "KinesisUtils InitialPositionInStream MetricsLevel utf8_decoder",
    "streaming.flume": "FlumeUtils utf8_decoder",
    "mllib.clustering": "StreamingKMeans StreamingKMeansModel",
    "mllib.regression": "LabeledPoint LinearRegressionModel StreamingLinearRegressionWithSGD",
    "mllib.classification": "LogisticRegressionModel StreamingLogisticRegressionWithSGD",
}
_OF_DELTA = ("delta.tables", "delta.pip_utils", "delta.exceptions")
_TOP = ["SparkContext", "RDD", "Broadcast", "Accumulator", "SparkFiles"]


class _Aliases(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_ours = name.startswith("pyspark.") and name.removeprefix("pyspark.") in _NAMES
        return ModuleSpec(name, self, is_package=True) if is_ours else None

    def exec_module(self, module: ModuleType) -> None:
        names = _NAMES[module.__name__.removeprefix("pyspark.")].split()
        vars(module).update(__all__=names, __getattr__=partial(_find, module.__name__, names))


class _Delta(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in _OF_DELTA and sys.modules["delta"].__loader__ is self:
            return ModuleSpec(name, self)
        if name != "delta":
            return None
        # A job may have a module of that name.
        file = getattr(PathFinder.find_spec(name), "origin", None)
        is_jobs = file and not Path(file).with_name("pip_utils.py").exists()
        return None if is_jobs else ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        ours = vars(import_module(f"tailrace.spark.{module.__name__}"))
        vars(module).update({k: v for k, v in ours.items() if k == "__all__" or k[0] != "_"})
        if module.__name__ == "delta":
            import_module("delta.tables")


def _find(module: str, names: Sequence[str], name: str) -> Any:
    if name not in names:
        raise AttributeError(f"module {module!r} has no attribute {name!r} in Tailrace")
    return getattr(dstream, name)


@cache
def install() -> None:
    sys.meta_path.insert(0, _Aliases())
    for module in _NAMES:
        sys.modules.pop(f"pyspark.{module}", None)
    py4j = ModuleType("py4j")
    vars(py4j).update(java_gateway=gateway, protocol=java_object)
    sys.modules.update({"py4j.java_gateway": gateway, "py4j.protocol": java_object})
    sys.modules.update(py4j=py4j, findspark=findspark)
    sys.meta_path.insert(0, _Delta())
    top = vars(pyspark)
    for name in _TOP:
        top.pop(name, None)
    top["__getattr__"] = partial(_find, "pyspark", _TOP)
    top["__all__"] = [name for name in top["__all__"] if name in top or name in _TOP]
