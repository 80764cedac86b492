"""Receives the S3 keys that jobs set through `sc._jsc.hadoopConfiguration().set(...)`."""

from collections.abc import Mapping
from typing import Self

from tailrace.spark.connect.host import Host


class HadoopSettings:
    """As in Spark, these settings apply to RDDs and to every session."""

    def __init__(self, host: Host, conf: Mapping[str, str]) -> None:
        self._host, self._conf = host, conf

    def hadoopConfiguration(self) -> Self:
        return self

    def set(self, key: str, value: str) -> None:
        self._host.settings().set(key, value)  # Refuses one that cannot be honoured.
        self._host.hadoop[key] = value

    def get(self, key: str, default: str | None = None) -> str | None:
        return self._host.hadoop.get(key, self._conf.get(f"spark.hadoop.{key}", default))
