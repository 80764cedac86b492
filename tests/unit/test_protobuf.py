"""from_protobuf and to_protobuf: Spark's recorded answers, and Google's parser on random input."""

import json
import random
from contextlib import suppress

import pyarrow as pa
import pytest
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from pyspark.errors import PySparkException
from pyspark.sql import functions as F
from pyspark.sql.connect.protobuf.functions import from_protobuf, to_protobuf
from tailrace import native
from tailrace.formats.by_column import bytes_of
from tailrace.formats.json.spans import tokens_of
from tailrace.formats.protobuf.columns import Reader
from tailrace.formats.protobuf.descriptors import (
    TRUE_TO_VALUES,
    files_in,
    is_map,
    kind_of,
    struct_type,
)
from tailrace.formats.protobuf.writer import Writer

from tests.answers import protobuf, recording

RECORDED = [json.loads(line) for line in protobuf.ANSWERS.read_text().splitlines()]


@pytest.fixture(scope="module")
def descriptors(tmp_path_factory):
    protobuf.write_descriptors(file := tmp_path_factory.mktemp("protobuf") / "all.desc")
    return file


def test_sparks_answers(spark, descriptors):
    assert [each["line"] for each in RECORDED] == recording.lines_of(protobuf.FOLDER / "cases.txt")

    def outcome(answer):
        """What Spark finds only at the first row is refused at the start."""
        return answer if "value" in answer else answer["line"]

    found = [protobuf.answer(spark, each["line"], descriptors) for each in RECORDED]
    assert [(a, b) for a, b in zip(found, RECORDED, strict=True) if outcome(a) != outcome(b)] == []


def test_a_job_gives_a_file_or_bytes_and_a_bad_record_costs_only_itself(spark, descriptors):
    orders = spark.range(3000).selectExpr("named_struct('item', named_struct('n', int(id))) AS o")
    records = orders.select(to_protobuf("o", "shop.Order", str(descriptors)).alias("b"))
    damaged = records.select(F.expr("if(b = X'0a021007', X'0a0210', b)").alias("b"))
    given = {"binaryDescriptorSet": descriptors.read_bytes()}
    lenient = {"mode": "PERMISSIVE", "emit.default.values": "true"}
    numbers = damaged.select(from_protobuf("b", "Order", options=lenient, **given)["item"]["n"])
    assert [row[0] for row in numbers.collect()] == [None if n == 7 else n for n in range(3000)]
    with pytest.raises(PySparkException, match="MALFORMED_PROTOBUF_MESSAGE"):
        damaged.select(from_protobuf("b", "Order", **given)["cash"]).collect()
    with pytest.raises(PySparkException, match="a Java class cannot describe the message"):
        damaged.select(from_protobuf("b", "org.shop.Order", options=lenient)).collect()


def random_value(field, rng):
    kind = kind_of(field)
    if kind == "enum":
        return rng.choice(field.enum_type.values).number
    if kind in ("string", "bytes"):
        text = "".join(rng.choices("aé😀", k=rng.choice([0, 1, 50])))
        return text if kind == "string" else text.encode()
    if kind in ("bool", "float", "double"):
        return rng.random() < 0.5 if kind == "bool" else rng.randint(-8, 8) / 4
    number = rng.getrandbits(rng.choice([0, 5, int(kind[-2:]) - 1]))
    return 2 * number if kind.startswith(("uint", "fixed")) else rng.choice([number, ~number])


def fill(message, rng):
    for field in message.DESCRIPTOR.fields:
        if rng.random() < 0.3 and not field.is_required:
            continue
        own = getattr(message, field.name)
        if is_map(field):
            key, value = field.message_type.fields
            at = random_value(key, rng)
            fill(own[at], rng) if value.message_type else own.update({at: random_value(value, rng)})
        elif field.is_repeated:
            for _ in range(rng.choice([1, 2, 9])):
                fill(own.add(), rng) if field.message_type else own.append(random_value(field, rng))
        elif field.message_type:
            own.SetInParent()
            fill(own, rng)
        else:
            setattr(message, field.name, random_value(field, rng))
    return message


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("name", ["Numbers", "Plain", "Lists", "Maps", "Order"])
def test_what_is_read_and_written_again_is_what_googles_parser_reads(
    descriptors, request, monkeypatch, name, is_compiled
):
    monkeypatch.setattr(native, "WORTH_COMPILING_BYTES", 0 if is_compiled else 2**62)
    rng = random.Random(request.config.getoption("--seed"))
    message = files_in(descriptors.read_bytes())[0].pool.FindMessageTypeByName(f"shop.{name}")
    kind, made = struct_type(message, TRUE_TO_VALUES), GetMessageClass(message)
    records, expected = [], {}
    for n in range(600 if is_compiled else 60):
        # Messages that follow each other are merged, and one that is cut short is often bad.
        whole = b"".join(fill(made(), rng).SerializeToString() for _ in range(rng.choice([1, 3])))
        records.append(whole[: rng.randrange(len(whole) + 1)] if n % 4 == 0 else whole)
        with suppress(DecodeError):
            expected[n] = made.FromString(records[-1])
    data, ends = bytes_of(pa.array(records, pa.binary()))
    columns, problems = Reader(message, kind.fields, TRUE_TO_VALUES).read(data, tokens_of(ends))
    assert problems.keys() == set(range(len(records))) - expected.keys() != set()
    rows = pa.StructArray.from_arrays(columns, type=kind.arrow()).take(list(expected))
    rows.validate(full=True)
    written = Writer(message, kind, is_exact=True).encode(rows.view(kind.internal()))
    assert list(map(made.FromString, written.to_pylist())) == list(expected.values())
