"""`delta.tables`"""

from dataclasses import replace
from typing import Any, NoReturn

from tailrace.datatypes.ddl import as_ddl, parse_type
from tailrace.errors import Refused
from tailrace.lexer import quoted
from tailrace.spark.connect.trees import name_parts
from tailrace.spark.delta.builders import DeltaOptimizeBuilder, TableBuilder, path_name, sql_name
from tailrace.spark.delta.changes import DeltaMergeBuilder, Target, Value, Values, required

from pyspark.errors import AnalysisException  # isort: skip
from pyspark.sql import Column, DataFrame, SparkSession, functions  # isort: skip
from pyspark.sql.types import DataType, StructField, StructType  # isort: skip

__all__ = ["DeltaMergeBuilder", "DeltaOptimizeBuilder", "DeltaTable", "DeltaTableBuilder"]
# Jobs count on getting these from `import *`.
__all__ += ["Column", "DataFrame", "DataType", "SparkSession", "StructField", "StructType"]
__all__ += ["functions"]


class DeltaTable:
    def __init__(self, target: Target) -> None:
        self._target, self._spark = target, target.spark

    @classmethod
    def forPath(cls, sparkSession: Any, path: str, hadoopConf: Any = None) -> "DeltaTable":
        if hadoopConf:
            raise Refused("hadoopConf is not supported. Set its entries with spark.conf.set.")
        if not cls.isDeltaTable(sparkSession, path):
            raise _not_delta(path)
        return cls._named(sparkSession, path_name(path))

    @classmethod
    def forName(cls, sparkSession: Any, tableOrViewName: str) -> "DeltaTable":
        name = sql_name(tableOrViewName)
        facts = sparkSession.sql("DESCRIBE EXTENDED IDENTIFIER(?)", [name]).collect()
        last = {row[0]: row[1] for row in facts if row[2] == ""}
        if last.get("Provider") != "delta":
            raise _not_delta(tableOrViewName)
        # By its whole name, it stays the same table after USE.
        return cls._named(sparkSession, sql_name(last["Name"]))

    @classmethod
    def _named(cls, spark: Any, name: str) -> "DeltaTable":
        return cls(Target(spark, name, name_parts(name)[-1], (spark.table(name),)))

    @staticmethod
    def isDeltaTable(sparkSession: Any, identifier: str) -> bool:
        return bool(sparkSession.catalog.tableExists(path_name(identifier)))

    @staticmethod
    def create(sparkSession: Any = None) -> "DeltaTableBuilder":
        return _builder(sparkSession, "CREATE TABLE")

    @staticmethod
    def createIfNotExists(sparkSession: Any = None) -> "DeltaTableBuilder":
        return _builder(sparkSession, "CREATE TABLE IF NOT EXISTS")

    @staticmethod
    def createOrReplace(sparkSession: Any = None) -> "DeltaTableBuilder":
        return _builder(sparkSession, "CREATE OR REPLACE TABLE")

    @staticmethod
    def replace(sparkSession: Any = None) -> "DeltaTableBuilder":
        return _builder(sparkSession, "REPLACE TABLE")

    def toDF(self) -> Any:
        return self._target.frames[-1]

    def alias(self, aliasName: str) -> "DeltaTable":
        frames = (*self._target.frames, self.toDF().alias(aliasName))
        return DeltaTable(replace(self._target, alias=aliasName, frames=frames))

    def delete(self, condition: Value | None = None) -> None:
        self._target.run(match_actions=[self._target.action("DELETE", condition)])

    def update(self, condition: Value | None = None, set: Values | None = None) -> None:
        action = self._target.action("UPDATE", condition, required("set", set))
        self._target.run(match_actions=[action])

    def merge(self, source: Any, condition: Value) -> DeltaMergeBuilder:
        if not isinstance(source, DataFrame):
            raise TypeError(f"The source must be a DataFrame, not {type(source)}.")
        return DeltaMergeBuilder(self._target, source, condition)

    def history(self, limit: int | None = None) -> Any:
        return self._sql("DESCRIBE HISTORY", "" if limit is None else f"LIMIT {limit:d}")

    def detail(self) -> Any:
        return self._sql("DESCRIBE DETAIL")

    def optimize(self) -> DeltaOptimizeBuilder:
        return DeltaOptimizeBuilder(self._spark, self._target.name)

    def vacuum(self, retentionHours: float | None = None) -> Any:
        hours = "" if retentionHours is None else f"RETAIN {retentionHours:f} HOURS"
        return self._sql("VACUUM", hours).select().limit(0)

    def restoreToVersion(self, version: int) -> Any:
        return self._sql("RESTORE TABLE", f"TO VERSION AS OF {version:d}")

    def restoreToTimestamp(self, timestamp: str) -> Any:
        return self._sql("RESTORE TABLE", f"TO TIMESTAMP AS OF {quoted(timestamp)}")

    def upgradeTableProtocol(self, readerVersion: int, writerVersion: int) -> None:
        reader, writer = (
            f"minReaderVersion={readerVersion:d}",
            f"minWriterVersion={writerVersion:d}",
        )
        self._sql("ALTER TABLE", f"SET TBLPROPERTIES (delta.{reader}, delta.{writer})")

    def addFeatureSupport(self, featureName: str) -> None:
        key = quoted(f"delta.feature.{featureName}")
        self._sql("ALTER TABLE", f"SET TBLPROPERTIES ({key} = 'supported')")

    @classmethod
    def convertToDelta(
        cls, sparkSession: Any, identifier: str, partitionSchema: str | StructType | None = None
    ) -> "DeltaTable":
        given = (
            partitionSchema.json() if isinstance(partitionSchema, StructType) else partitionSchema
        )
        by = f"PARTITIONED BY ({as_ddl(parse_type(given).fields)})" if given else ""
        sparkSession.sql(f"CONVERT TO DELTA IDENTIFIER(?) {by}", [sql_name(identifier)])
        if len(parts := name_parts(identifier)) == 2 and "/" in parts[1]:
            return cls.forPath(sparkSession, parts[1])
        return cls.forName(sparkSession, identifier)

    def generate(self, *given: object, **named: object) -> NoReturn:
        raise Refused("DeltaTable's generate, clone and dropFeatureSupport are not supported.")

    clone = cloneAtVersion = cloneAtTimestamp = dropFeatureSupport = generate

    def _sql(self, statement: str, rest: str = "") -> Any:
        return self._spark.sql(f"{statement} IDENTIFIER(?) {rest}", [self._target.name])


class DeltaTableBuilder(TableBuilder):
    def execute(self) -> DeltaTable:
        return DeltaTable.forName(self._spark, self._create())


def _builder(spark: Any, statement: str) -> DeltaTableBuilder:
    return DeltaTableBuilder(spark or SparkSession.active(), statement)


def _not_delta(name: str) -> AnalysisException:
    return AnalysisException(f"[DELTA_MISSING_DELTA_TABLE] `{name}` is not a Delta table.")
