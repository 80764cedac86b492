"""The decoders of JSON paths and of CSV give by column what Python gives for each record."""

import itertools
import json
import math
import random

import pyarrow as pa
import pytest
from tailrace import datatypes as dt
from tailrace import native
from tailrace.datatypes import utf8
from tailrace.expressions.functions.json_path_decoder import PathDecoder, text_at
from tailrace.formats import csv_columns, datetimes, numbers
from tailrace.formats.csv_records import Splitter
from tailrace.formats.csv_tokenizer import Tokenizer
from tailrace.formats.json.paths import EVERY, PathScanner, can_scan
from tailrace.formats.json.scanned import Block
from tailrace.spec.connectors.formats import CsvInput

KEYS = ["a", "b", "é", "a b"]
NUMBERS = "0 -0 7 -12 1.5 1.50 -0.0 2.0 0.001 0.0001 1e3 1E-7 9999999.5 10000000.5 1e999 0.10"
NUMBERS += " 12345678901234567890123 0.30000000000000004 0.10000000000000001 123456.789012345678"
STRINGS = [
    "",
    "x",
    "x y",
    "é",
    "😀",
    r"\n\"\\",
    r"\/",
    r"\u00e9",
    r"\ud83d\ude00",
    r"\u001f",
    "1.0,",
]
STRINGS += [r"\\ud83d", "x" * 40]
ODD = ["01", "1.", "NaN", "'q'", r'"\ud83d"', r'"a\ude00"', '"\t"', '"\udcff"', "[1,]", "tru", ""]


@pytest.fixture(autouse=True)
def compiled_at_once(monkeypatch):
    monkeypatch.setattr(native, "WORTH_COMPILING_BYTES", 0)


@pytest.fixture
def chance(request):
    return random.Random(request.config.getoption("--seed"))


def json_text(chance, depth, odd):
    def inner():
        return json_text(chance, depth - 1, odd)

    if chance.random() < odd:
        return chance.choice(ODD)
    comma, colon = chance.choice([(",", ":"), (",", ":"), (", ", " : ")])
    if depth and (shape := chance.random()) < 0.8:
        count = chance.randrange(4)
        if shape < 0.3:
            return f"[{comma.join(inner() for _ in range(count))}]"
        keys = (chance.choices if odd else chance.sample)(KEYS, k=count)
        members = (
            json.dumps(k, ensure_ascii=chance.random() < 0.5) + colon + inner() for k in keys
        )
        return f"{{{comma.join(members)}}}"
    bare = [*NUMBERS.split(), "true", "false", "null", repr(chance.uniform(-180, 180))]
    return chance.choice([chance.choice(bare), f'"{chance.choice(STRINGS)}"'])


def test_json_paths(chance):
    for _ in range(60):
        steps = [*KEYS, 0, 1, 10**17, EVERY]
        paths = (tuple(chance.choices(steps, k=chance.randrange(4))) for _ in range(4))
        targets = list(dict.fromkeys([*filter(can_scan, paths), "a"]))
        decoder = PathDecoder.of(targets[0])
        for target in targets:
            decoder = decoder.merged(PathDecoder.of(target))
        texts = [json_text(chance, 3, chance.choice([0, 0.05])) for _ in range(40)]
        records = [text.encode(errors="surrogateescape") for text in texts]
        expected = [[text_at(utf8.java_string(r), each) for each in targets] for r in records]
        column = pa.array([b"cut", *records])[1:]
        assert [list(row.values()) for row in decoder.decode(column).to_pylist()] == expected
        values, kept = decoder.select(column, ((decoder.result.fields[0].name, ("x", "7")),))
        kept = range(len(records)) if kept is None else kept.tolist()
        assert [list(row.values()) for row in values.to_pylist()] == [expected[n] for n in kept]
        assert {n for n, row in enumerate(expected) if row[0] in ("x", "7")} <= set(kept)


def test_a_bad_record_alone_is_left_to_python():
    good = b'{"a": {"b": [1.50, {"c": "\\u00e9"}]}}'
    block = Block.of_column(pa.array([good, good[:20], good]))
    part = PathScanner([("a",), ("a", "b", EVERY, "c")]).scan(block, {})
    assert part.places.tolist() == [0, 2]
    assert [column[0].as_py() for column in part.columns] == ['{"b":[1.5,{"c":"é"}]}', '"é"']


@pytest.mark.parametrize("separator", [",", "\t", " ", "||", "é"])
@pytest.mark.parametrize("signs", [('"', "\\"), ('"', '"'), ("", "")], ids=str)
def test_csv_fields(chance, separator, signs):
    pieces = [separator] * 4 + ['"', '"', '"a"', '""', "\\", '\\"', " ", "\n", "|", "b", "è" * 20]
    for rules in itertools.product([False, True], repeat=4):
        tokenizer = Tokenizer(separator, *signs, *rules)
        if len(separator) > 1 and not tokenizer.like_spark:  # Only from_csv takes a long one.
            continue
        texts = ["".join(chance.choices(pieces, k=chance.randrange(9))) for _ in range(120)]
        columns, counts = csv_columns.split(tokenizer, pa.array(["cut", *texts])[1:], [2, 0, 1])
        found = zip(texts, counts, *(column.to_pylist() for column in columns), strict=True)
        for text, count, third, first, second in found:
            fields = tokenizer.fields(text)
            assert (count, [first, second, third]) == (len(fields), [*fields, None, None][:3]), text


@pytest.mark.parametrize("options", [{}, {"multiLine": False}, {"escape": "\\", "comment": "#"}])
def test_csv_records(chance, options):
    splitter = Splitter(",", CsvInput.model_validate(options))
    pieces = [
        b",",
        b",",
        b"\n",
        b"\n",
        b"\r\n",
        b"\r",
        b"a",
        b'"b"',
        b'"',
        b'"\n"',
        b"\\",
        b" ",
        b"#",
    ]
    for _ in range(500):
        block = b"".join(chance.choices(pieces, k=chance.randrange(9))) + b"\n"
        found = (match for match in splitter.records(block) if not splitter.is_skipped(match[0]))
        records, starts = splitter.cut(block)
        assert list(zip(records.to_pylist(), starts, strict=True)) == [
            (match[0].rstrip(b"\r\n"), match.start()) for match in found
        ], block


@pytest.mark.parametrize("kind", [dt.TIMESTAMP, dt.TIMESTAMP_NTZ, dt.DATE], ids=str)
@pytest.mark.parametrize("usual", ["2024-02-29", "2024-03-31 02:30:00", "2024-03-01T12:00:00.5Z"])
@pytest.mark.parametrize("pattern", [None, "yyyy-MM-dd HH:mm:ss"])
def test_a_few_odd_times_among_many(kind, usual, pattern):
    odd = [
        "",
        "n/a",
        None,
        "2024-3-1 1:02:03",
        usual.replace("2024-0", "2023-1"),
        "2023" + usual[4:],
    ]
    texts = [usual] * 300 + odd
    alone = {
        text: datetimes.parse(pa.array([text], "utf8"), kind, pattern, "CET")
        for text in texts[299:]
    }
    together = datetimes.parse(pa.array(texts), kind, pattern, "CET")
    assert together.equals(pa.concat_arrays([alone[text] for text in texts]))


@pytest.mark.parametrize(
    ("kind", "values"),
    [(dt.INT, [7, None, None, 3, None]), (dt.DOUBLE, [7, None, None, 3, math.inf])],
)
def test_a_few_odd_numbers_among_many(kind, values):
    assert numbers.parse(pa.array(["7", "x", None, "+3", "inf"]), kind).to_pylist() == values
