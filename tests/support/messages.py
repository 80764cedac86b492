"""Random tables for the Kafka sink."""

import pyarrow as pa

HEADERS = pa.list_(pa.struct([("key", pa.string()), ("value", pa.binary())]))
SCHEMA = pa.schema(
    {"key": pa.binary(), "value": pa.binary(), "headers": HEADERS, "partition": pa.int32()}
)
# Around each length at which a varint, or a copied window, grows.
_SIZES = [None, *range(10), 31, 32, 33, 63, 64, 65, 200]
_RARE_SIZES = [8191, 8192]


def random_messages(chance, count, partitions):
    """A slice of several chunks, with nulls everywhere that Kafka allows them."""

    def field():
        size = chance.choice(_RARE_SIZES if chance.random() < 0.005 else _SIZES)
        if size is None:
            return None
        return chance.randbytes(size) if chance.random() < 0.3 else b"x" * size

    def row():
        number = 70 if chance.random() < 0.005 else chance.choice([0, 0, 1, 3])
        headers = [(chance.choice(["", "a", "é" * 40]), field()) for _ in range(number)]
        return {
            "key": field(),
            "value": field(),
            "headers": headers or chance.choice([None, []]),
            "partition": chance.choice([None, None, chance.randrange(partitions)]),
        }

    whole = pa.Table.from_pylist([row() for _ in range(count + 2)], SCHEMA)
    return pa.Table.from_batches(whole.to_batches(chance.randint(1 + count // 4, count + 2)))[1:-1]


def fields_of(row):
    headers = [(each["key"], each["value"]) for each in row.get("headers") or ()]
    return row.get("key"), row["value"], headers
