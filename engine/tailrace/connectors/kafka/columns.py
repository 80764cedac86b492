"""The columns that Kafka supplies besides a message's value."""

from tailrace import datatypes as dt
from tailrace.datatypes import Field

HEADERS = Field(
    "headers", dt.array_of(dt.struct_of([Field("key", dt.STRING), Field("value", dt.BINARY)]))
)
SHAPES = {"key": "keyShape", "value": "valueShape"}
"""For a sink with a registry: columns of nulls, whose types say what a part's JSON was made of."""
COLUMNS = (
    Field("key", dt.BINARY),
    Field("topic", dt.STRING),
    Field("partition", dt.INT),
    Field("offset", dt.BIGINT),
    Field("timestamp", dt.TIMESTAMP),
    HEADERS,
    Field("timestampType", dt.INT),
)
