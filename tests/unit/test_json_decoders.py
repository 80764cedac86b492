"""Whenever a fast decoder answers, it gives what the exact one gives."""

import io
import json
import random
import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from tailrace.datatypes.ddl import parse_schema
from tailrace.formats import json as json_format
from tailrace.formats.decoding import Request
from tailrace.formats.json import JsonFormat, split_kernels, structure
from tailrace.formats.json.exact import decode_exact
from tailrace.formats.json.parsed import ParsedDecoder
from tailrace.formats.json.scanned import Block, ScannedDecoder

from tests.support.local import run

FITTING = {
    "TINYINT": ["0", "-128", "127"],
    "BIGINT": ["1", "-9223372036854775808", "1790000000000", "100"],
    "FLOAT": ["0.1", "16777217", "1e-3"],
    "DOUBLE": ["1.5", "-2", "1E+2", "0.1234567890123456789"],
    "DECIMAL(5,2)": ["1.5", "999.99", "-0.01", "3", '"2.50"'],
    "DECIMAL(18,0)": ["999999999999999999", "-999999999999999999", "-0", "7"],
    "DECIMAL(18,17)": ["9.99999999999999999", "-0.00000000000000001", "-0.0", "7"],
    "DECIMAL(38,18)": ["1e19", "0.123456789012345678"],
    "BOOLEAN": ["true", "false"],
    "STRING": ['"a"', '""', '"é, :{}"', '"null"', f'"{"long" * 40}"', r'"\\\"\u00e9\/\\"', "12"],
    "BINARY": ['"YQ=="'],
    "DATE": ['"2024-02-29"', '"2024-3-1"'],
    "TIMESTAMP": ['"2024-03-01T12:00:00Z"', '"2024-03-01 12:00:00.5"', "1700000000"],
    "ARRAY<INT>": ["[]", "[1,null]", "[10, 2]"],
    "ARRAY<STRUCT<x:DOUBLE>>": ['[{"x":1.5},{"y":"a"}]', "[null]"],
    "ARRAY<ARRAY<BOOLEAN>>": ["[[], [true, false] ,null]", f"[{'[true],' * 20}[ ]]"],
    "MAP<STRING,STRUCT<x:INT>>": ['{"k":{"x":1},"l":{}}', '{ "\\u006b" : null }'],
    "MAP<STRING,STRING>": ["{}", '{"k":"a","l":null}', '{"k":"a","l":"b","k":"c"}'],
    "STRUCT<x:TIMESTAMP,y:STRING>": ['{"x":1,"y":"a"}', '{"x":2}', "null"],
}
ODD = [
    *[
        "null",
        "128",
        "-0",
        "007",
        "1.",
        ".5",
        "+1",
        "0x10",
        "1.0",
        "1.005",
        "1000",
        "1e400",
        "1e-400",
        "1e30",
        "1e60",
        "1e256",
        "-9223372036854775809",
        "92233720368547758070",
        "9223372036855",
        "9223372036854775808",
    ],
    *[
        "NaN",
        "Infinity",
        "-Infinity",
        "Inf",
        "-Inf",
        "-NaN",
        "True",
        "tru",
        "t",
        "1e",
        "1-1",
        "-",
        "[]",
        "{}",
        "[1,]",
        "['a']",
        '["a"]',
    ],
    *['"1"', '"1.5"', '"true"', '"NaN"', '"2024-02-30"', '"a\\"b"', '"\\ud800"', '"\\udc00"'],
    *['"a\tb"', '"\\x"', '":a"', '"a":"b"', '{"X":1}', '{"x":1,"x":2}', '1,"a":2', "1}", " 1 ", ""],
    *[
        '"\\"',
        '"\\u12"',
        '"\\u12g4"',
        '"\\\'"',
        '"\\_"',
        "\\",
        "nul",
        "nulll",
        "-01",
        "01.5",
        "1\r",
    ],
    *['"2024-03-01T12:00:00+19:00"', '{"\\ud800":1}', '{"\\u0078":3}', "[[1]]", "1 2", "-0.0"],
]
DAMAGE = [b"", *(bytes([byte]) for byte in b'"{}[]:, A0.-\\\t\x00\xff')]
ROUNDS = 300


@pytest.fixture(autouse=True)
def scanning_whatever_the_size(monkeypatch):
    monkeypatch.setattr(json_format, "FEW_BYTES", 0)


def make_records(chance, count):
    kinds = chance.choices(list(FITTING), k=chance.randint(1, 4))
    names = ["a", "long_name", "C", "d"][: len(kinds)]
    comma, colon = chance.choice([(",", ":"), (", ", ": ")])
    usual = [chance.choices(FITTING[kind], k=chance.choice([1, 1, 2, 5])) for kind in kinds]
    schema = ", ".join(f"{name} {kind}" for name, kind in zip(names, kinds, strict=True))
    fields = tuple(field for field in parse_schema(schema) if chance.random() < 0.7)
    request = Request(
        fields=fields, permissive=chance.random() < 0.5, exact_text=chance.random() < 0.7
    )

    def record(oddness):
        values = [chance.choice(ODD if chance.random() < oddness else each) for each in usual]
        members = [f'"{name}"{colon}{value}' for name, value in zip(names, values, strict=True)]
        if chance.random() < oddness:
            members = chance.choices(members, k=len(members))
        text = bytearray(f"{{{comma.join(members)}}}".encode())
        if chance.random() < 2 * oddness:
            at = chance.randrange(len(text))
            text[at : at + chance.randint(0, 1)] = chance.choice(DAMAGE)
        return bytes(text)

    return [record(0) for _ in range(4)], [record(0.1) for _ in range(count)], request


def assert_same(ours, theirs, records):
    ours.validate(full=True)
    assert ours.schema == theirs.schema
    for own, other in zip(ours.columns, theirs.columns, strict=True):
        if re.search("float|double", str(own.type)):  # For NaN, and a zero's sign.
            own, other = repr(own.to_pylist()), repr(other.to_pylist())
        assert own == other, records


def as_lines(records, request):
    records = [record for record in records if b"\r" not in record]
    return records, ScannedDecoder(request).decode(Block.of_lines(b"\r\n".join([*records, b""])))


def as_messages(records, request):
    column = pa.array([b"before", *records], pa.large_binary())[1:]
    return records, ScannedDecoder(request).decode(Block.of_column(column))


def by_parsing(records, request):
    return records, ParsedDecoder(request).decode(records)


def places_read_rightly(decode, records, request):
    records, part = decode(records, request)
    taken = [records[n] for n in part.places]
    exact = decode_exact(taken, request)
    assert not exact.rejects, request.fields
    assert_same(request.table(part.columns, len(taken)), exact.table, taken)
    return list(part.places)


@pytest.mark.parametrize("decode", [as_lines, as_messages, by_parsing])
def test_a_fast_decoder_agrees_with_the_exact_one(decode):
    chance, answered = random.Random(7), 0
    for _ in range(ROUNDS):
        _, records, request = make_records(chance, 40)
        answered += len(places_read_rightly(decode, records, request))
    assert answered > ROUNDS * 18


def any_value(chance, depth=0):
    kind = chance.randrange(5 if depth < 4 else 3)
    if kind == 0:
        letters = 'ab "\\/\n\t\b\f\r\x00\x7f\x80é\u07ff\u0800\uffff😀\U0010ffff' + "x" * 40
        return "".join(chance.choices(letters, k=chance.choice([0, 1, 30, 31, 32, 33, 70])))
    if kind == 1:
        return chance.choice([0, -7, 10**40, 0.5, -1e-9, 1e300, chance.getrandbits(63)])
    if kind == 2:
        return chance.choice([None, True, False])
    items = [any_value(chance, depth + 1) for _ in range(chance.randrange(4))]
    return items if kind == 3 else {f"é{n}" * n**3: item for n, item in enumerate(items)}


@pytest.mark.parametrize("schema", ["a STRING, é STRING", "other INT", "A STRING"])
def test_the_scanner_takes_all_strict_json_and_nothing_that_is_broken(schema):
    chance, request, good = random.Random(11), Request(fields=parse_schema(schema)), []
    for _ in range(1500):
        keys = chance.sample(["a", "é", "k" * 31, "l" * 64, ""], chance.randrange(5))
        spaces = chance.choice([(",", ":"), (", ", ": "), (" ,\t", "\n:  ")])
        row = {key: any_value(chance) for key in keys}
        text = json.dumps(row, ensure_ascii=chance.random() < 0.5, separators=spaces)
        good.append(chance.choice(["{}", " {} ", "{}\n"]).format(text).encode())
    assert places_read_rightly(as_messages, good, request) == list(range(len(good)))
    damaged = []
    for record in good * 3:
        at = chance.randrange(len(record))
        rest = record[at + chance.choice([0, 1, 1, len(record)]) :]
        damaged.append(record[:at] + chance.choice(DAMAGE) + rest)
    assert 0 < len(places_read_rightly(as_messages, damaged, request)) < len(damaged)


@pytest.mark.parametrize(
    ("escaped", "text"),
    [
        (r"\ud83d\ude00", "😀"),
        (r"\uD83Dx\uDE00", "?x?"),
        (r"\ud83d\ud83d\ude00\ud83d", "?😀?"),
        (r"\ud83d\n\\u0041\u0041", "?\n\\u0041A"),
    ],
)
def test_half_of_a_surrogate_pair_becomes_a_question_mark(escaped, text):
    assert decoded("a STRING", b'{"a":"%b"}' % escaped.encode()).table["a"].to_pylist() == [text]


def test_more_keys_than_the_scanner_can_remember_lose_no_value():
    decoder, count = JsonFormat(Request(fields=parse_schema("id INT"))), 2 * split_kernels.MAX_KEYS
    for name in ("id", "ID", "Id"):
        records = [json.dumps({f"{name}{n}": 0, name: n}).encode() for n in range(count)]
        assert decoder.decode_records(records).table["id"].to_pylist() == list(range(count))


def test_an_object_may_have_a_thousand_members():
    rows = [{f"k{n}": n + row for n in range(1000)} for row in range(3)]
    request = Request(fields=parse_schema("k0 INT, k600 INT, k999 INT"))
    assert places_read_rightly(as_lines, [json.dumps(r).encode() for r in rows], request) == [
        0,
        1,
        2,
    ]


@pytest.mark.parametrize("most_digits", [1, 8, 9, 16, 17, 18, 19])
def test_whole_numbers_of_every_length_keep_their_values(most_digits):
    chance = random.Random(most_digits)
    lengths = [1, most_digits, *chance.choices(range(1, most_digits + 1), k=400)]
    numbers = [chance.randrange(10 ** (n - 1) - (n == 1), min(10**n, 2**63)) for n in lengths]
    records = [b'{"a":%d}' % number for number in numbers]
    assert decoded("a BIGINT", *records).table["a"].to_pylist() == numbers
    result = decoded("a INT", *records, b'{"a":0%d}' % numbers[0])
    assert result.table["a"].to_pylist() == [number for number in numbers if number < 2**31]


def test_the_decoders_rows_come_together_in_order():
    chance = random.Random(8)
    for _ in range(ROUNDS // 15):
        clean, odd, request = make_records(chance, chance.choice([0, 3, 100]))
        records = [*clean * 80, *odd, *[b"[%b,%b]" % (clean[0], clean[1])] * (len(odd) > 3)]
        records = [record for record in records if b"\r" not in record]
        chance.shuffle(records)
        decoder, exact = JsonFormat(request), decode_exact(records, request)
        messages = decoder.decode_records(records)
        assert list(messages.origins) == list(exact.origins)
        assert list(messages.rejects) == exact.rejects
        assert_same(messages.table, exact.table, records)
        text = chance.choice([b"\n \n", b"\r\n", b"\r"]).join(records)
        chunks = list(decoder.read(io.BytesIO(text), 0, "file"))
        assert [bad.raw for c in chunks for bad in c.bad] == [r.raw for r in exact.rejects]
        assert_same(pa.concat_tables(c.table for c in chunks), exact.table, records)


def test_unwanted_rows_are_passed_over_and_bad_records_still_found():
    chance, [kind], passed_over = random.Random(10), parse_schema("kind STRING"), 0
    kinds = [b'"view"', b'"click"', b'"vie"', b'"views"', b'"\\u0076iew"', '"é"'.encode(), b'""']
    kinds += [b'"%b"' % (b"v" * length) for length in (30, 31, 40, 41)]
    for _ in range(ROUNDS // 3):
        clean, odd, request = make_records(chance, chance.choice([0, 3, 100]))
        usual, texts = chance.sample(kinds, 4), chance.choice([("view",), ("é", "view"), ("no",)])
        texts += ("v" * chance.choice([30, 31, 40]),)
        records = [
            record.replace(b"{", b'{"kind":%b,' % chance.choice(usual), 1)
            for record in [*clean * 100, *odd, *[b'{"kind":null}'] * 3]
            if b"\r" not in record
        ]
        chance.shuffle(records)
        request = replace(request, fields=(kind, *request.fields), wanted=((kind, texts),))
        chunks = list(JsonFormat(request).read(io.BytesIO(b"\n".join(records)), 0, "file"))
        exact, ours = decode_exact(records, request), pa.concat_tables(c.table for c in chunks)
        assert [bad.raw for c in chunks for bad in c.bad] == [r.raw for r in exact.rejects]
        assert len(ours) + sum(c.passed_over for c in chunks) == len(exact.table)
        is_wanted = pc.field("kind").isin(texts)
        assert_same(ours.filter(is_wanted), exact.table.filter(is_wanted), records)
        passed_over += len(exact.table) - len(ours)
    assert passed_over > ROUNDS * 10


@pytest.mark.parametrize(
    ("sql", "rows", "is_spared"),
    [
        ("SELECT n FROM t WHERE 'a' = k AND n > 0", 200, True),
        ("SELECT n FROM t WHERE k IN ('a', 'b')", 400, True),
        ("SELECT n FROM t WHERE k = 'a' OR n = 101", 201, False),
        ("SELECT n FROM t WHERE k = 'a' UNION ALL SELECT n FROM t", 1000, False),
    ],
)
def test_a_query_counts_the_records_that_its_filter_spares_decoding(project, sql, rows, is_spared):
    for first in (100, 500):
        project.add(
            [{"k": "abcd"[n % 4], "n": n, "x": "x" * 200} for n in range(first, first + 400)]
        )
    query = run(project.spec(project.source("k STRING, n INT"), sql), executors=1)
    assert (len(query.rows()), query.progress.counts.input_rows) == (rows, 800)
    assert (query.progress.steps["out:memory"].rows_in < 800) == is_spared


def test_the_scanner_reads_a_mixture_of_nested_shapes_and_leaves_only_what_is_bad():
    schema = "id BIGINT, bid STRUCT<price:DECIMAL(9,2),at:TIMESTAMP>, who STRUCT<name:STRING>"
    request, chance = Request(fields=parse_schema(schema)), random.Random(9)
    rows = [
        {"id": n, "bid": {"price": n / 4, "at": f"2024-03-01 12:00:00.{n}"}, "who": None}
        if chance.random() < 0.8
        else {"id": n, "who": {"name": chance.choice([None, 'a"é', "b" * (n % 300)])}}
        for n in range(2000)
    ]
    records = [json.dumps(row | {"unused": [1.5, "a"]}).encode() for row in rows]
    records[700] = records[700].replace(b"1.5", b"1.e")
    assert {*range(2000)}.difference(places_read_rightly(as_lines, records, request)) == {700}


@pytest.mark.parametrize("late", [b'"\xc3\xa9"', b'"\xc3"', b"nul", b"nulls", b'"\t"'])
@pytest.mark.parametrize("is_varied", [False, True])
def test_a_fault_far_into_a_block_is_found_in_a_field_that_is_not_used(late, is_varied):
    records = [b'{"a": %d, "b%d": "no, not null"}' % (n, n * is_varied) for n in range(9000)]
    records[8900] = b'{"a": 8900, "b0": %b}' % late
    result, is_good = decoded("a INT", *records), late == '"é"'.encode()
    assert [reject.index for reject in result.rejects] == [8900] * (not is_good)
    assert result.table["a"].to_pylist() == [n for n in range(9000) if is_good or n != 8900]


def test_the_limit_of_depth_holds_in_a_field_that_is_not_used():
    depths = range(1, structure.MAX_DEPTH + 1)
    records = [b'{"a":1,"b":%b%b}' % (b"[" * depth, b"]" * depth) for depth in depths]
    assert [reject.raw for reject in decoded("a INT", *records).rejects] == records[-1:]


def decoded(schema, *records, **options):
    return JsonFormat(Request(fields=parse_schema(schema), **options)).decode_records(records)


def test_a_message_may_span_lines_but_never_lends_a_line_to_its_neighbour():
    result = decoded("a INT", b'{\n"a": 1\n}', b'{"a": 2}\n{"a": 3}', b"", None)
    assert result.table["a"].to_pylist() == [1]
    assert [reject.index for reject in result.rejects] == [1, 2, 3]


def test_an_array_of_objects_gives_a_row_each():
    result = decoded("a INT", b'[{"a": 1}, {"a": 2}]', b'{"a": 3}')
    assert (result.table["a"].to_pylist(), list(result.origins)) == ([1, 2, 3], [0, 0, 1])


def test_keys_match_in_any_case_unless_permissive():
    records = b'{"userId": 1}', b'{"USERID": 2}'
    assert decoded("userId INT", *records).table["userId"].to_pylist() == [1, 2]
    assert decoded("userId INT", *records, permissive=True).table["userId"].to_pylist() == [1, None]


def scanned_and_exact(schema, lines):
    """The values of the records that the scanner takes, from it and from the exact decoder."""
    request = Request(fields=parse_schema(schema), permissive=True)
    part = ScannedDecoder(request).decode(Block.of_lines(b"\n".join([*lines, b""])))
    exact = decode_exact(lines, request).table[0].take(part.places)
    return part.columns[0].to_pylist(), exact.to_pylist()


def test_short_decimals_are_exact_up_to_their_limits():
    chance = random.Random(1)
    for _ in range(200):
        scale = chance.randint(0, precision := chance.randint(1, 18))
        lines = []
        for _ in range(3):
            whole, places = (n + (chance.random() < 0.1) for n in (precision - scale, scale))
            fraction = "".join(chance.choices("0599", k=chance.randint(0, places)))
            number = f"{chance.choice(['', '-'])}{chance.randrange(10**whole)}.{fraction}"
            lines.append(b'{"a":%b}' % number.removesuffix(".").encode())
        scanned, exact = scanned_and_exact(f"a DECIMAL({precision},{scale})", lines)
        assert scanned == exact


def test_items_end_at_their_own_brackets_whatever_their_strings_hold():
    chance = random.Random(1)

    def drawn(depth):
        text = "".join(chance.choices('[]{}, :x"\\', [9] * 8 + [1, 1], k=chance.randrange(50)))
        inner = [drawn(depth - 1) for _ in range(chance.randrange(3) if depth else 0)]
        return chance.choice([text, 1.5, inner, {text + str(n): v for n, v in enumerate(inner)}])

    records = [{"a": [drawn(3) for _ in range(3)]} for _ in range(300)]
    spacings = [(",", ":"), (", ", ": "), (" , ", " : ")]
    lines = [json.dumps(each, separators=chance.choice(spacings)).encode() for each in records]
    scanned, exact = scanned_and_exact("a ARRAY<STRING>", lines)
    assert len(scanned) == len(lines)
    assert scanned == exact
