"""Spark Streaming's classic API, with PySpark's names: `from tailrace.dstream import ...`."""

from importlib import import_module
from typing import Any

_MODULES = {
    ".context": "SparkContext",
    ".rdd.save": "RDD",
    ".rdd.portable_hash": "portable_hash",
    ".rdd.shared": "Accumulator Broadcast SparkFiles",
    ".streaming_context": "StreamingContext",
    ".stream": "DStream",
    ".listeners": "StreamingListener",
    ".receivers": "Receiver",
    ".kafka": "KafkaUtils KafkaMessageAndMetadata OffsetRange TopicAndPartition",
    ".kinesis_flume": "FlumeUtils InitialPositionInStream KinesisUtils MetricsLevel",
    ".inputs": "utf8_decoder",
    ".mllib.kmeans": "StreamingKMeans StreamingKMeansModel",
    ".mllib.linear": "LabeledPoint LinearRegressionModel LogisticRegressionModel "
    "StreamingLinearRegressionWithSGD StreamingLogisticRegressionWithSGD",
    "pyspark": "AccumulatorParam SparkConf StorageLevel",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that neither executors nor other jobs pay for all of it.
    if name in _HOMES:
        from tailrace.errors import requires_extra

        with requires_extra("pyspark"):
            return getattr(import_module(_HOMES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
