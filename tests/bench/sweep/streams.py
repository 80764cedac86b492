"""A case for each format and each sink that the manifest declares. Each is a whole stream."""

from typing import get_args

from tailrace.spec.connectors import declared
from tailrace.spec.connectors.files import FilesSink
from tailrace.spec.inputs import Format

from tests.bench.sweep import protobuf

FLAT = ["id", "shop", "customer", "price", "amount", "paid", "title", "city", "note", "ts", "day"]
NESTED = ["id", "ts", "tags", "items", "attrs", "address"]
AVRO = {"id": "long", "shop": "int", "price": "double", "paid": "boolean"}
AVRO |= dict.fromkeys(["title", "city", "note"], "string")
MESSAGES = {"in Kafka": list(AVRO), "nested in Kafka": NESTED}
_SHAPES = {
    "parquet": {"flat": FLAT, "nested": NESTED},
    "json": {"flat": FLAT, "nested": NESTED, **MESSAGES},
    "protobuf": MESSAGES,
    "debezium": {"in Kafka": list(AVRO)},
    "orc": {"flat": FLAT, "nested": NESTED},
    "xml": {"flat": FLAT, "nested": NESTED},
    "csv": {"flat": FLAT},
    "avro": {"flat": FLAT, "nested": NESTED, "in Kafka": list(AVRO)},
    "text": {"one column": ["js"]},
    "binary": {"one column": ["bytes"]},
}
_NOT_IN_SPARK = {"spark": "Apache Spark has no such streaming sink."}
_SIDES = ("spark", "pyspark", "manifest")
_SINKS = {
    "console": {},
    "memory": {},
    "files": {"format": "parquet", "partition_by": ["paid"]},
    "kafka": {"format": "json", "servers": ["kafka"]},
    "delta": {"lacks": _NOT_IN_SPARK},
    "iceberg": {"lacks": dict.fromkeys(_SIDES, "It needs a catalog.")},
    "catalog": {"lacks": dict.fromkeys(_SIDES, "It writes through the sink of its format.")},
    "dashboard": {"lacks": _NOT_IN_SPARK},
    "postgres": {"lacks": _NOT_IN_SPARK, "servers": ["postgres"]},
    "custom": {"lacks": dict.fromkeys(_SIDES, "It is the user's code.")},
    "mysql": {"lacks": dict.fromkeys(_SIDES, "tests.bench.jdbc times it.")},
    **{
        name: {"lacks": dict.fromkeys(_SIDES, "tests.bench.keyed times it.")}
        for name in ("cassandra", "elasticsearch", "mongodb", "opensearch", "redis")
    },
}


def format_names():
    return get_args(get_args(Format)[0])


def sink_names():
    return [each.name for each in declared() if each.sink]


def formats():
    """A format that the files sink lacks goes through Kafka."""
    for name in format_names():
        for shape, columns in _SHAPES[name].items():
            place = {"sink": "files", "format": name}
            if name not in FilesSink.formats or shape in MESSAGES:
                registry = ["registry"] * (name in ("avro", "protobuf"))
                place |= {"sink": "kafka", "servers": ["kafka", *registry]}
            if name == "protobuf":
                place["descriptors"] = protobuf.descriptors(columns)
            if name == "debezium":
                place["lacks"] = dict.fromkeys(["spark", "pyspark"], "It is for manifests.")
            for verb in ("read", "write"):
                title = f"{verb} {name}, {shape}"
                yield case(title, "format", name, columns=columns, reads=verb == "read", **place)


def sinks():
    return [case(f"{name} sink", "sink", name, sink=name, **_SINKS[name]) for name in sink_names()]


def case(name, family, subject, **own):
    """One that `reads` takes in what it would otherwise write. `lacks` says why a side cannot."""
    usual = {"sink": "files", "format": "parquet", "columns": FLAT, "reads": False}
    usual |= {"partition_by": [], "servers": [], "lacks": {}, "compared": "*"}
    return {"name": name, "family": family, "subject": subject, **usual, **own}


def summary(case):
    """Needs every value of what is read."""
    return ["count(*) AS n", *(f"last({name}, true) IS NULL AS {name}" for name in case["columns"])]
