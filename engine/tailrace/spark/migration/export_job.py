"""Runs in Spark's Python, without our modules, and writes each checkpoint's state as Parquet.

Each argument is a folder with a copy of a checkpoint in `checkpoint`. It gets `stores.json`.
"""

import json
import sys
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql.functions import col, lit
from pyspark.sql.types import NullType, StructField, StructType

SETTINGS = {
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
}


def export(spark: Any, folder: Path) -> None:
    stores = []
    for operator in sorted(path for path in (folder / "checkpoint/state").iterdir()):
        sides = [side for side in ("left", "right") if any(operator.glob(f"0/{side}-*"))]
        for side in sides or [""]:
            name = f"{operator.name}{side}"
            store: dict[str, Any] = {"operator": operator.name, "side": side, "folder": name}
            reader = spark.read.format("statestore").option("operatorId", operator.name)
            if side:  # The option joinSide would leave out whether a row has matched.
                reader = reader.option("storeName", f"{side}-keyWithIndexToValue")
            try:
                store |= _write(reader.load(str(folder / "checkpoint")), folder / name)
            except Exception as error:
                store["error"] = str(error).strip().partition("\n")[0]
            stores.append(store)
    (folder / "stores.json").write_text(json.dumps(stores), encoding="utf-8")


def _write(frame: Any, target: Path) -> dict[str, Any]:
    """Columns are numbered, since Spark gives several the same name."""
    found, columns = {}, [lit(0).alias("row")]
    for part in ("key", "value"):
        fields = frame.schema[part].dataType.fields
        numbered = [StructField(f"{part}{n}", each.dataType) for n, each in enumerate(fields)]
        kept = [n for n, each in enumerate(fields) if not isinstance(each.dataType, NullType)]
        renamed = col(part).cast(StructType(numbered))
        columns += [renamed[numbered[n].name].alias(numbered[n].name) for n in kept]
        found[part] = [[numbered[n].name, fields[n].name, fields[n].dataType.json()] for n in kept]
    frame.select(columns).write.parquet(str(target))
    return found


if __name__ == "__main__":
    builder = SparkSession.builder.master("local[*]").config("spark.ui.enabled", "false")
    local = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
    session = builder.config(map={**SETTINGS, **local}).getOrCreate()
    if int(session.version.partition(".")[0]) < 4:
        sys.exit(f"This is Spark {session.version}. Only Spark 4 can export state.")
    for each in sys.argv[1:]:
        export(session, Path(each))
