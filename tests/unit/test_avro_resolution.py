"""Records of one Avro schema, read as another means them."""

import copy
import io
import itertools
import json
import random
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import pytest
from fastavro.read import SchemaResolutionError
from tailrace import QueryError
from tailrace.datatypes.ddl import parse_schema
from tailrace.formats.avro.decoder import AvroFormat
from tailrace.formats.avro.encoder import AvroWriter
from tailrace.formats.avro.schemas import avro_type_of, columns_of
from tailrace.formats.decoding import Request

from tests.unit.test_avro import encoded, logical, record

SCALARS = {
    "boolean": lambda rng: rng.random() < 0.5,
    "int": lambda rng: rng.randrange(-999, 999),
    "long": lambda rng: rng.randrange(-999, 999) << 32,
    "float": lambda rng: rng.randrange(99) / 4,
    "double": lambda rng: rng.random(),
    "string": lambda rng: rng.choice(["", "é", "text"]),
    "bytes": lambda rng: rng.choice([b"", b"raw"]),
}
WIDER = {"int": ["long", "float", "double"], "long": ["float", "double"], "float": ["double"]}
WIDER |= {"string": ["bytes"], "bytes": ["string"]}


def read(writer, reader, values, columns=None):
    """The rows, and in a bad record's place its reason."""
    shape = reader and avro_type_of([json.dumps(reader)])
    request = Request(fields=parse_schema(columns) if columns else columns_of(shape))
    records = [encoded(writer, value) for value in values]
    decoded = AvroFormat(request, lambda _: [json.dumps(writer)], shape).decode_records(records)
    decoded.table.validate(full=True)
    found = dict(
        zip(decoded.origins, decoded.table.to_pylist(maps_as_pydicts="strict"), strict=True)
    )
    found |= {reject.index: reject.reason for reject in decoded.rejects}
    return [found[n] for n in range(len(values))]


class Schemas:
    """Random schemas, later versions of them, and values."""

    def __init__(self, rng):
        self.rng, self.names = rng, (f"n{n}" for n in itertools.count())

    def any(self, depth):
        kinds = ["scalar", "scalar", "named"] + ["array", "map", "optional", "union"] * (depth > 0)
        match self.rng.choice(kinds):
            case "scalar":
                return self.rng.choice(list(SCALARS))
            case "named":
                return self.named(depth)
            case "array":
                return {"type": "array", "items": self.any(depth - 1)}
            case "map":
                return {"type": "map", "values": self.any(depth - 1)}
            case "optional":
                return self.shuffled(["null", self.rng.choice([self.named(depth), *SCALARS])])
        # The values of a union's unnamed branches must tell which branch they are of.
        unnamed = self.rng.sample(["null", "boolean", "int", "string"], self.rng.randrange(3))
        return self.shuffled([*unnamed, self.named(depth), self.named(depth)])

    def named(self, depth):
        match self.rng.choice(["enum", "fixed", *["record"] * 3 * (depth > 0)]):
            case "enum":
                symbols = self.rng.sample("ABCD", 3)
                return {"type": "enum", "name": next(self.names), "symbols": symbols}
            case "fixed":
                return {"type": "fixed", "name": next(self.names), "size": 2}
        return self.record(depth - 1)

    def record(self, depth):
        count = self.rng.randint(1, 3)
        return record(next(self.names), **{next(self.names): self.any(depth) for _ in range(count)})

    def evolved(self, schema, *, in_union=False):
        if isinstance(schema, list):
            branches = [self.evolved(each, in_union=True) for each in schema]
            if len(branches) > 2 and isinstance(branches[-1], dict) and self.maybe():
                branches.pop()
            return self.shuffled(branches + [self.named(1)] * self.maybe())
        changed = self.changed(copy.copy(schema))
        if in_union or not self.maybe():
            return changed
        return self.shuffled([changed, self.rng.choice(["null", self.named(1) | {"doc": "new"}])])

    def changed(self, schema):
        if isinstance(schema, str):
            wider = WIDER.get(schema, [schema])
            return self.rng.choice(wider) if self.maybe() else schema
        if "name" in schema and self.maybe():
            schema |= {"name": next(self.names), "aliases": [schema["name"]]}
        for key in {"items", "values"} & schema.keys():
            schema[key] = self.evolved(schema[key])
        if schema["type"] == "enum":
            symbols = self.rng.sample("ABCD", 3)
            schema |= {"symbols": symbols, "default": symbols[0]}
        if schema["type"] == "record":
            kept = [f for n, f in enumerate(schema["fields"]) if not (n and self.maybe())]
            fields = [field | {"type": self.evolved(field["type"])} for field in kept]
            for field in fields:
                if self.maybe():
                    field |= {"name": next(self.names), "aliases": [field["name"]]}
            if self.maybe():
                kind = self.rng.choice(["int", "double", "string", "boolean"])
                new = {"name": next(self.names), "default": SCALARS[kind](self.rng)}
                fields.append(new | {"type": self.rng.choice([kind, [kind, "null"]])})
            schema["fields"] = self.shuffled(fields)
        return schema

    def value(self, schema):
        rng = self.rng
        if isinstance(schema, list):
            branch = rng.choice(schema)
            value = self.value(branch)
            return (branch["name"], value) if isinstance(branch, dict) else value
        if isinstance(schema, str):
            return None if schema == "null" else SCALARS[schema](rng)
        match schema["type"]:
            case "array":
                return [self.value(schema["items"]) for _ in range(rng.randrange(3))]
            case "map":
                return {key: self.value(schema["values"]) for key in "ab"[: rng.randrange(3)]}
            case "record":
                return {field["name"]: self.value(field["type"]) for field in schema["fields"]}
        return rng.choice(schema["symbols"]) if "symbols" in schema else rng.randbytes(2)

    def maybe(self):
        return self.rng.random() < 0.3

    def shuffled(self, items):
        return self.rng.sample(items, len(items))


def likeness(branch, name, value):
    """fastavro names a value's branch only if the writer's schema has a union there too."""
    if isinstance(branch, dict) and "name" in branch:
        return 3 if name in (branch["name"], *branch.get("aliases", ())) else "doc" not in branch
    return 2 * (not name and fastavro.validate(value, branch, raise_errors=False))


def as_column(schema, value):
    """What fastavro has read, as Spark's types hold it."""
    if isinstance(schema, list) and value is not None:
        branches = [each for each in schema if each != "null"]
        name, value = value if isinstance(value, tuple) else (None, value)
        own = max(range(len(branches)), key=lambda n: likeness(branches[n], name, value))
        value = as_column(branches[own], value)
        members = {f"member{n}": value if n == own else None for n in range(len(branches))}
        return members if len(branches) > 1 else value
    match schema:
        case {"items": items}:
            return [as_column(items, each) for each in value]
        case {"values": values}:
            return {key: as_column(values, each) for key, each in value.items()}
        case {"fields": fields}:
            return {f["name"]: as_column(f["type"], value[f["name"]]) for f in fields}
    return value


def test_random_versions_resolve_as_in_fastavro(request):
    schemas, outcomes = Schemas(random.Random(request.config.getoption("--seed"))), Counter()
    for _ in range(3000 if request.config.getoption("--long") else 150):
        writer = schemas.record(depth=3)
        reader = schemas.changed(copy.copy(writer))
        values = [schemas.value(writer) for _ in range(6)]
        for value, found in zip(values, read(writer, reader, values), strict=True):
            data = io.BytesIO(encoded(writer, value, b""))
            try:
                wanted = fastavro.schemaless_reader(data, writer, reader, return_named_type=True)
            except SchemaResolutionError:
                assert isinstance(found, str), (writer, reader, value)
                outcomes["bad"] += 1
            else:
                assert found == as_column(reader, wanted), (writer, reader, value)
                outcomes["read"] += 1
    assert outcomes["read"] > outcomes["bad"] > 0


def test_what_has_been_read_is_written_back_to_the_same_branches():
    schemas = Schemas(random.Random(3))
    for schema in (schemas.record(depth=3) for _ in range(60)):
        values, texts = [schemas.value(schema) for _ in range(4)], [json.dumps(schema)]
        writer = AvroWriter(0, texts, avro_type_of(texts).type)
        written = list(map(writer.encode, read(schema, schema, values)))
        assert written == [encoded(schema, value) for value in values], schema


def test_a_member_is_written_to_its_own_branch_and_two_are_refused():
    moved = REFUNDED | {"namespace": "shop"}
    texts = [json.dumps(record(a=moved, e=[PAID, "shop.Refunded", MILLIS, "int"]))]
    encode, one = AvroWriter(0, texts, avro_type_of(texts).type).encode, {"amount": 1}
    assert encode({"a": one, "e": {"member0": None, "member1": one}})[6:] == b"\2\2"
    assert encode({"a": one, "e": {"member2": SECOND}})[6:] == b"\4\xd0\x0f"
    with pytest.raises(QueryError, match="several members"):
        encode({"a": one, "e": {"member0": one, "member1": one}})


def with_default(kind, default):
    schema = record(v=kind, id="int")
    schema["fields"][0]["default"] = default
    return schema


MILLIS, MICROS = (logical("long", f"timestamp-{unit}") for unit in ("millis", "micros"))
SECOND = datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)
SUIT = {"type": "enum", "name": "suit", "symbols": ["A", "B"]}
PAID, REFUNDED = (record(name, amount="int") for name in ("Paid", "Refunded"))


def money(scale):
    return logical("bytes", "decimal", precision=6, scale=scale)


@pytest.mark.parametrize(
    ("kind", "default", "expected"),
    [
        ("bytes", "ÿ\0", b"\xff\0"),
        (money(2), "ÿ", Decimal("-0.01")),
        (logical("int", "date"), 1, date(1970, 1, 2)),
        (MILLIS, 1000, SECOND),
        (SUIT, "B", "B"),
        ("double", "Infinity", float("inf")),
        (["int", "long"], 2**40, 2**40),
        (["string", "int"], "a", {"member0": "a", "member1": None}),
        ({"type": "map", "values": {"type": "array", "items": "int"}}, {"a": [1]}, {"a": [1]}),
        (with_default("int", 7) | {"name": "inner"}, {"id": 2}, {"v": 7, "id": 2}),
        ("int", "not a number", None),
    ],
)
def test_a_default_has_its_field_s_type(kind, default, expected):
    reader = with_default(kind, default)
    rows = read(["null", record(id="int")], ["null", reader], [{"id": 1}, None])
    assert rows == [{"v": expected, "id": 1}, {"v": None, "id": None}]


@pytest.mark.parametrize(
    ("written", "wanted", "value", "expected"),
    [
        ("long", MILLIS, 1000, SECOND),
        ("int", MILLIS, 1000, SECOND),
        (MILLIS, MICROS, 1000, SECOND),
        (MILLIS, "long", 1000, 1000),
        ("bytes", money(2), b"\x01", Decimal("0.01")),
        (money(1), money(2), Decimal("0.1"), Decimal("0.10")),
        (SUIT, SUIT | {"symbols": ["A"]}, "B", "B"),
        (["int", "long"], ["string", "long", "int"], 1, {"member2": 1}),
        (
            PAID,
            [REFUNDED, PAID | {"namespace": "moved"}],
            {"amount": 1},
            {"member1": {"amount": 1}},
        ),
        (
            PAID,
            [REFUNDED, record("Settled", amount="int") | {"aliases": ["Paid"]}],
            {"amount": 1},
            {"member1": {"amount": 1}},
        ),
    ],
)
def test_a_value_keeps_its_meaning(written, wanted, value, expected):
    [row] = read(record(v=written), record(v=wanted), [{"v": value}])
    if isinstance(expected, dict):
        row["v"] = {name: each for name, each in row["v"].items() if each}
    assert row["v"] == expected


def test_only_the_records_with_a_branch_that_has_no_member_are_bad():
    values = [("Paid", {"amount": 1}), ("Refunded", {"amount": 2}), None]
    writer, reader = record(e=["null", REFUNDED, PAID]), record(e=["null", PAID])
    good, bad, null = read(writer, reader, [{"e": each} for each in values])
    assert (good, null) == ({"e": {"amount": 1}}, {"e": None})
    assert "has e as Refunded, and the columns have only Paid" in bad


def test_a_schema_that_is_itself_a_union():
    rows = read([PAID, REFUNDED], [REFUNDED, "string", PAID], [("Paid", {"amount": 1})])
    assert rows == [{"member0": None, "member1": None, "member2": {"amount": 1}}]


def test_without_a_reader_s_schema_members_are_not_guessed():
    columns = "e STRUCT<member0: STRUCT<amount: INT>, member1: STRUCT<amount: INT>>"
    value = {"e": ("Paid", {"amount": 1})}
    assert read(record(e=[REFUNDED, PAID]), None, [value], columns)[0]["e"]["member1"]
    for branches in (["null", PAID], ["string", REFUNDED, PAID]):
        assert "union" in read(record(e=branches), None, [value], columns)[0]


def test_an_old_name_that_is_in_use_again_is_not_taken_by_its_alias():
    reader = record(title=["null", "string"], name="string")
    reader["fields"][0]["aliases"] = ["name"]
    assert read(record(name="string"), reader, [{"name": "a"}]) == [{"title": None, "name": "a"}]
