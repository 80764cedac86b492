"""The Python API of the package delta-spark, which itself needs a JVM and all of PySpark.

A job that Tailrace starts imports this as `delta`. It uses only PySpark's Connect client.
"""

from tailrace.spark.delta.pip_utils import configure_spark_with_delta_pip
from tailrace.spark.delta.tables import DeltaTable

__all__ = ["DeltaTable", "configure_spark_with_delta_pip"]
