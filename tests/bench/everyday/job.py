"""What a job is, and the inputs that it is given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

ORDER = """
    order_id STRING, ts TIMESTAMP, status STRING, channel STRING,
    customer STRUCT<id: BIGINT, name: STRING, email: STRING, tier: STRING,
        address: STRUCT<city: STRING, country: STRING, zip: STRING>>,
    items ARRAY<STRUCT<sku: STRING, category: STRING, quantity: INT, price: DECIMAL(10, 2)>>,
    total DECIMAL(12, 2), currency STRING, coupon STRING, tags ARRAY<STRING>,
    attributes MAP<STRING, STRING>, note STRING
"""
FLAT_ORDER = """
    order_id STRING, ts TIMESTAMP, status STRING, channel STRING, customer_id BIGINT, name STRING,
    email STRING, country STRING, items INT, total DOUBLE, currency STRING, coupon STRING,
    note STRING
"""
PAYMENT = "order_id STRING, paid_at TIMESTAMP, method STRING, amount DECIMAL(12, 2)"
TOPICS = ("orders", "avro")


def _record(title, /, **fields):
    members = [{"name": name, "type": kind} for name, kind in fields.items()]
    return {"type": "record", "name": title, "fields": members}


_ADDRESS = _record("Address", city="string", country="string", zip="string")
_ITEM = _record("Item", sku="string", category="string", quantity="int", price="double")
AVRO = _record(
    "Order",
    order_id="string",
    ts={"type": "long", "logicalType": "timestamp-millis"},
    status="string",
    channel="string",
    customer=_record(
        "Customer", id="long", name="string", email="string", tier="string", address=_ADDRESS
    ),
    items={"type": "array", "items": _ITEM},
    total="double",
    currency="string",
    coupon=["null", "string"],
    tags={"type": "array", "items": "string"},
)


@dataclass(frozen=True, kw_only=True)
class Job:
    build: Callable
    """From a session and a `Run` to a DataFrame for Parquet files, or to a writer."""
    uses_kafka: bool = False
    writes_kafka: bool = False
    answer: str = "FROM output"
    """DuckDB's SQL for the part of the output that does not depend on where batches end."""
    sketches: dict = field(default_factory=dict)
    """The relative tolerance of each column that is an estimate."""
    settings: dict = field(default_factory=dict)

    @property
    def title(self):
        return self.build.__doc__


JOBS = {}


def job(**options):
    def register(build):
        JOBS[build.__name__] = Job(build=build, **options)
        return build

    return register


@dataclass(frozen=True, kw_only=True)
class Run:
    """One run of a job."""

    name: str
    data: str
    """Has a folder for each input."""
    root: str
    """The run adds `checkpoint` and `out`."""
    brokers: str | None = None

    @property
    def out(self):
        return f"{self.root}/out"

    @property
    def out_topic(self):
        return Path(self.root).name

    def orders(self, spark, **options):
        return spark.readStream.schema(ORDER).options(**options).json(f"{self.data}/orders")

    def payments(self, spark):
        return spark.readStream.schema(PAYMENT).json(f"{self.data}/payments")

    def csv(self, spark):
        return spark.readStream.schema(FLAT_ORDER).csv(f"{self.data}/csv")

    def lines(self, spark, name):
        return spark.readStream.text(f"{self.data}/{name}")

    def table(self, spark, name):
        return spark.read.parquet(f"{self.data}/{name}").cache()

    def topic(self, spark, name):
        reader = spark.readStream.format("kafka").option("kafka.bootstrap.servers", self.brokers)
        return reader.load(subscribe=f"{Path(self.data).name}-{name}", startingOffsets="earliest")
