"""DStreams under plain `python`: `from tailrace.dstream import SparkContext, StreamingContext`."""

from tailrace.spark.dstream import __all__ as __all__
from tailrace.spark.dstream import __getattr__ as __getattr__
