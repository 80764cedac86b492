"""Jobs that call their own Python. It is defined inside them, so that it is pickled whole."""

import re

import numpy as np
import pandas as pd
from pyspark.sql import Row
from pyspark.sql import functions as F
from pyspark.sql.streaming import StatefulProcessor

from tests.bench.everyday.job import job

# Spark's transformWithState works with no other store.
_ROCKSDB = {
    "spark.sql.streaming.stateStore.providerClass": (
        "org.apache.spark.sql.execution.streaming.state.RocksDBStateStoreProvider"
    )
}
_TOTALS = "id LONG, orders LONG, spent DOUBLE"
_LAST_TOTALS = "SELECT id, max(orders) AS orders, max(spent) AS spent FROM output GROUP BY id"


def purchases(spark, run):
    orders = run.orders(spark).where("total IS NOT NULL")
    return orders.select("customer.id", "ts", "channel", F.col("total").cast("double"))


@job()
def plain_udf(spark, run):
    """A plain UDF"""

    @F.udf("string")
    def segment(email, tier, total):
        if email is None or total is None:
            return None
        size = "large" if total > 250 else "small"
        return f"{email.split('@')[1].lower()}:{tier}:{size}"

    label = segment("customer.email", "customer.tier", "total")
    return run.orders(spark).select("order_id", "ts", label.alias("segment"))


@job()
def struct_udf(spark, run):
    """A UDF that parses user agents into a struct"""
    browser = re.compile(r"(Chrome|Firefox|Safari)/(\d+)")

    @F.udf("browser STRING, version INT, is_mobile BOOLEAN")
    def parse(agent):
        if found := browser.search(agent or ""):
            return found[1], int(found[2]), "iPhone" in agent or "Android" in agent
        return None

    agent = F.get(F.split("value", '"'), 5)
    hits = run.lines(spark, "log").select(
        F.substring_index("value", " ", 1).alias("ip"), parse(agent).alias("agent")
    )
    return hits.select("ip", "agent.*")


@job()
def pandas_udf(spark, run):
    """A pandas UDF"""

    @F.pandas_udf("double")
    def score(total: pd.Series, channel: pd.Series, ts: pd.Series) -> pd.Series:
        logit = np.log1p(total) - 5 + channel.eq("web") * 0.4 - ts.dt.hour / 24
        return 1 / (1 + np.exp(-logit))

    return purchases(spark, run).withColumn("score", score("total", "channel", "ts"))


@job()
def map_in_pandas(spark, run):
    """`mapInPandas`"""

    def features(frames):
        for frame in frames:
            known = frame.dropna(subset=["total"])
            yield pd.DataFrame(
                {
                    "order_id": known["order_id"],
                    "per_item": known["total"] / known["items"],
                    "has_coupon": known["coupon"].notna(),
                    "name": known["name"].str.upper(),
                }
            )

    schema = "order_id STRING, per_item DOUBLE, has_coupon BOOLEAN, name STRING"
    return run.csv(spark).mapInPandas(features, schema)


@job(answer=_LAST_TOTALS)
def group_state(spark, run):
    """`applyInPandasWithState`"""

    def add(key, frames, state):
        orders, spent = state.get if state.exists else (0, 0.0)
        for frame in frames:
            orders += len(frame)
            spent += float(frame["total"].sum())
        state.update((orders, spent))
        yield pd.DataFrame({"id": [key[0]], "orders": [orders], "spent": [spent]})

    customers = purchases(spark, run).groupBy("id")
    state = "orders LONG, spent DOUBLE"
    return customers.applyInPandasWithState(add, _TOTALS, state, "append", "NoTimeout")


@job(answer=_LAST_TOTALS, settings=_ROCKSDB)
def processor_of_frames(spark, run):
    """`transformWithStateInPandas`"""

    class Totals(StatefulProcessor):
        def init(self, handle):
            self.totals = handle.getValueState("totals", "orders LONG, spent DOUBLE")

        def handleInputRows(self, key, rows, timerValues):
            orders, spent = self.totals.get() or (0, 0.0)
            for frame in rows:
                orders += len(frame)
                spent += float(frame["total"].sum())
            self.totals.update((orders, spent))
            yield pd.DataFrame({"id": key, "orders": orders, "spent": spent})

    customers = purchases(spark, run).groupBy("id")
    return customers.transformWithStateInPandas(Totals(), _TOTALS, "Append", "None")


@job(
    answer="SELECT id, channel, max(largest) AS largest FROM output GROUP BY id, channel",
    settings=_ROCKSDB,
)
def processor_of_rows(spark, run):
    """`transformWithState`, with a map"""

    class Records(StatefulProcessor):
        def init(self, handle):
            self.records = handle.getMapState("records", "channel STRING", "largest DOUBLE")

        def handleInputRows(self, key, rows, timerValues):
            largest = {}
            for row in rows:
                largest[row.channel] = max(row.total, largest.get(row.channel, 0.0))
            for channel, total in largest.items():
                known = self.records.getValue((channel,))
                if known is None or total > known[0]:
                    self.records.updateValue((channel,), (total,))
                    yield Row(id=key[0], channel=channel, largest=total)

    schema = "id LONG, channel STRING, largest DOUBLE"
    return (
        purchases(spark, run).groupBy("id").transformWithState(Records(), schema, "Append", "None")
    )
