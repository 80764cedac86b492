"""Functions that work on whole columns agree with plain Python, on seeded random values."""

import base64
import decimal
import random
import struct
import zlib
from bisect import bisect_right
from decimal import Decimal
from functools import cmp_to_key

import numpy as np
import pyarrow as pa
import pytest
from tailrace import QueryError, native
from tailrace import datatypes as dt
from tailrace.datatypes import utf8
from tailrace.datatypes.ddl import parse_type
from tailrace.expressions import wide_decimals
from tailrace.formats import wkb

from tests.support.statements import answers, plain
from tests.unit.test_function_shortcuts import decimals, rounded, select
from tests.unit.test_invalid_utf8 import PIECES

EXACT = decimal.Context(prec=120, rounding=decimal.ROUND_DOWN)


@pytest.fixture
def chance(request):
    return random.Random(request.config.getoption("--seed"))


@pytest.fixture(params=[0, 2**62], ids=["compiled", "interpreted"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(native, "WORTH_COMPILING_BYTES", request.param)


def texts(chance, alphabet, longest=12):
    return ["".join(chance.choices(alphabet, k=chance.randrange(longest))) for _ in range(300)]


@pytest.mark.usefixtures("either_way")
def test_crc32_is_zlibs(chance):
    values = [chance.randbytes(size) for size in range(70)]
    assert select("crc32(b)", b=("BINARY", [None, *values])) == [[None, *map(zlib.crc32, values)]]


@pytest.mark.usefixtures("either_way")
def test_an_escape_starts_with_the_greatest_character_before_its_bytes(chance):
    values = [b"".join(chance.choices(PIECES, k=chance.randrange(1, 5))) for _ in range(500)]
    values = [data for data in values if data.decode(errors="replace")[0] == "\ufffd"]
    values = [data for data in values if not data.startswith("\ufffd".encode())]
    escaped = utf8.from_bytes(pa.array([b"x", None, *values])[1:]).to_pylist()
    assert escaped[0] is None
    for data, text in zip(values, escaped[1:], strict=True):
        count = bisect_right(
            range(0x10FFFF), data, key=lambda n: chr(n).encode(errors="surrogatepass")
        )
        before = 0xD7FF if 0xD800 < count <= 0xE000 else count - 1
        assert text.startswith(f"{chr(before)}{utf8.MARK}{chr(data[0])}"), data
        assert utf8.unescape(text) == data


@pytest.mark.usefixtures("either_way")
def test_base32_is_pythons(chance):
    values = [chance.randbytes(size) for size in range(30)]
    sql = "to_base32(b), from_base32(to_base32(b)), from_base32('é ' || lower(to_base32(b)))"
    assert select(sql, b=("BINARY", [None, *values])) == [
        [None, *(base64.b32encode(value).decode() for value in values)],
        *[[None, *values]] * 2,
    ]


def shape(chance, order, extra, kind):
    def points(count):
        drawn = [
            [chance.uniform(-90, 90) for _ in range(2 + (extra + 1) // 2)] for _ in range(count)
        ]
        numbers = [number for point in drawn[:-1] + drawn[:1] for number in point]
        return struct.pack(f"{order}{len(numbers)}d", *numbers)

    def counted(count):
        return struct.pack(f"{order}I", count)

    head, count = bytes([order == "<"]) + counted(1000 * extra + kind), chance.randrange(3)
    if kind <= 2:
        return head + (points(1) if kind == 1 else counted(2 * count) + points(2 * count))
    if kind == 3:
        return head + counted(count) + b"".join(counted(4) + points(4) for _ in range(count))
    kinds = [chance.randint(1, 7) if kind == 7 else kind - 3 for _ in range(count)]
    return head + counted(count) + b"".join(shape(chance, order, extra, each) for each in kinds)


@pytest.mark.usefixtures("either_way")
def test_shapes_change_their_byte_order_and_must_be_whole(chance):
    kinds = [(chance.random(), extra, kind) for extra in range(4) for kind in range(1, 8)]
    little, big = ([shape(random.Random(s), order, *rest) for s, *rest in kinds] for order in "<>")
    sql = "st_asbinary(st_geogfromwkb(b)), st_asbinary(st_geomfromwkb(b || X'00'), 'xdr')"
    assert select(sql, b=("BINARY", [None, *little, *big])) == [
        [None, *little * 2],
        [None, *big * 2],
    ]
    for data in little:
        cut = pa.array([data[: chance.randrange(len(data))], data])
        with pytest.raises(QueryError, match="WKB_PARSE_ERROR"):
            wkb.rewritten(False, cut, np.ones(2, bool))


def jaro_winkler(first, second):
    units = (memoryview(text.encode("utf-16-le")).cast("H").tolist() for text in (first, second))
    short, long = sorted(units, key=len)
    reach, matches = max(len(long) // 2 - 1, 0), {}
    for place, unit in enumerate(short):
        nearby = (n for n in range(len(long)) if abs(n - place) <= reach and n not in matches)
        if (found := next((n for n in nearby if long[n] == unit), None)) is not None:
            matches[found] = unit
    if not (count := len(matches)):
        return float(first == second)
    swaps = sum(long[n] != unit for n, unit in zip(sorted(matches), matches.values(), strict=True))
    jaro = (count / len(short) + count / len(long) + (count - swaps / 2) / count) / 3
    prefix = sum(short[:n] == long[:n] for n in range(1, min(len(short), 4) + 1))
    return jaro + 0.1 * prefix * (1 - jaro)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("alphabet", ["abc", "aé日😀😁"])
def test_jaro_winkler_follows_its_definition(chance, alphabet):
    a, b = texts(chance, alphabet), texts(chance, alphabet)
    columns = {"a": ("STRING", [*a, None, "a"]), "b": ("STRING", [*b, "a", None])}
    assert select("jaro_winkler_similarity(a, b), jaro_winkler_similarity(a, a)", **columns) == [
        [*map(jaro_winkler, a, b), None, None],
        [1.0] * len(a) + [None, 1.0],
    ]


@pytest.mark.usefixtures("either_way")
def test_soundex_gives_the_well_known_codes():
    codes = {"Robert": "R163", "ashcraft": "A261", "Tymczak": "T522", "Pfister": "P236"}
    codes |= {"Lee": "L000", "b-b": "B100", "Müller": "M460", "élan": "élan", "": "", None: None}
    assert select("soundex(s)", s=("STRING", list(codes))) == [list(codes.values())]


@pytest.mark.parametrize("symbol", ["+", "-", "*", "/", "%", "div"])
def test_wide_decimals_are_exact_or_null(chance, symbol):
    names = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "%": "remainder"}
    operate = getattr(EXACT, names.get(symbol, "divide_int"))
    for scales in [(0, 38), (38, 0), (18, 18), (0, 33), (37, 38), chance.sample(range(39), 2)]:
        a, b = ([*decimals(chance, 38, scale), None] for scale in scales)
        result = dt.decimal(38, {"div": 0, "%": max(scales)}.get(symbol, 6))
        sides = (
            pa.array([0, *v], pa.decimal128(38, s))[1:] for v, s in zip((a, b), scales, strict=True)
        )
        found = wide_decimals.operate(symbol, result, True, *sides).to_pylist()
        exact = [operate(x, y) for x, y in zip(a[:-1], b[:-1], strict=True)]
        exact = [rounded(value, result.scale) for value in exact]
        assert found == [v if v.copy_abs() < 10 ** (38 - result.scale) else None for v in exact] + [
            None
        ]


def test_quotients_just_below_a_power_of_two_are_exact(chance):
    """Arrow's long division gets many of these wrong."""
    divisors = [chance.choice([10**17, chance.getrandbits(n) + 1]) for n in range(20, 60)]
    pairs = [
        (d * 2**bits - less, d) for d in divisors for bits in (32, 62, 64) for less in (1, d // 2)
    ]
    a, b = ([Decimal(number) for number in side] for side in zip(*pairs, strict=True))
    sides, whole = [pa.array(side, pa.decimal128(38, 0)) for side in (a, b)], dt.decimal(38, 0)
    for symbol, operate in {"div": EXACT.divide_int, "%": EXACT.remainder}.items():
        found = wide_decimals.operate(symbol, whole, False, *sides)
        assert found.to_pylist() == list(map(operate, a, b))
    for scale in (9, 17, 18):
        halves = [EXACT.subtract(Decimal(2**bits), Decimal("0.5")) for bits in range(1, 64)]
        sql = "bigint(m), CAST(m - 0.1 AS DECIMAL(20,0))"
        wholes = list(map(int, halves))
        assert select(sql, m=(f"DECIMAL(38,{scale})", halves)) == [wholes, wholes]


@pytest.mark.parametrize(
    ("sql", "problem"),
    [
        ("a * (a + b)", "NUMERIC_VALUE_OUT_OF_RANGE"),
        ("a / b", "DIVIDE_BY_ZERO"),
        ("a % b", "REMAINDER"),
    ],
)
def test_wide_decimals_fail_only_on_a_row_that_has_both_operands(sql, problem):
    def run(a):
        return select(sql, a=("DECIMAL(38,18)", [a]), b=("DECIMAL(38,18)", [Decimal(0)]))

    assert run(None) == [[None]]
    with pytest.raises(QueryError, match=problem):
        run(Decimal(10**19))


@pytest.mark.parametrize("kind", [(12, 4), (17, 2), (19, 6), (30, 16), (38, 18)])
def test_decimals_are_rounded_in_every_mode_at_every_size(chance, kind):
    values = decimals(chance, *kind)
    modes = decimal.ROUND_HALF_EVEN, decimal.ROUND_CEILING, decimal.ROUND_FLOOR
    assert select("bround(m, 1), ceil(m, 1), floor(m, 1)", m=(f"DECIMAL{kind}", values)) == [
        [value.quantize(Decimal("0.1"), mode, EXACT) for value in values] for mode in modes
    ]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_comparator_of_keys_sorts_stably_at_any_length(chance, sign):
    sizes = [*range(40), 6000]
    arrays = [[{"k": chance.randrange(5), "n": n} for n in range(size)] for size in sizes]
    compared = f"CASE WHEN a.k > b.k THEN {sign} WHEN b.k = a.k THEN 0 ELSE {-sign} END"
    sql = f"array_sort(xs, (a, b) -> {compared})"
    order = cmp_to_key(lambda a, b: sign * (a["k"] - b["k"]))
    assert select(sql, xs=("ARRAY<STRUCT<k:INT,n:INT>>", [None, *arrays])) == [
        [None, *(sorted(each, key=order) for each in arrays)]
    ]


def value_of(chance, kind, depth=0):
    if chance.random() < 0.1:
        return None
    match kind.kind:
        case "array":
            size = chance.choice([0, 1, 2, 3, 3 if depth else 300])
            return [value_of(chance, kind.element, depth + 1) for _ in range(size)]
        case "struct":
            return {field.name: value_of(chance, field.type, depth) for field in kind.fields}
        case "string":
            return chance.choice("aé") * chance.choice([0, 1, 31, 32, 63, 64, 300])
        case "binary":
            return chance.randbytes(chance.randrange(4))
        case "decimal":
            digits = 10 ** chance.randrange(1, kind.precision) - chance.randrange(2)
            return Decimal(f"{chance.choice('+-')}{digits}e-{kind.scale}")
        case "boolean":
            return chance.random() < 0.5
        case "float" | "double":
            return chance.choice([-0.0, float("nan"), chance.random()])
    bits = chance.choice([n for n in (7, 15, 31, 63) if n < kind.arrow().bit_width])
    number = chance.choice([1 << bits - 1, (1 << bits) - 1, 1 << bits])
    return (
        ~number
        if number < 1 << bits and chance.random() < 0.5
        else number % (1 << kind.arrow().bit_width - 1)
    )


@pytest.mark.parametrize(
    "kind",
    [
        "STRUCT<z:TINYINT,é:SMALLINT,a:INT,b:BIGINT,t:BOOLEAN,f:FLOAT,d:DOUBLE,day:DATE>",
        "STRUCT<s:STRING,b:BINARY,m:DECIMAL(9,2),n:DECIMAL(20,10),w:DECIMAL(38,0),ts:TIMESTAMP>",
        "ARRAY<ARRAY<STRING>>",
        "STRUCT<b:ARRAY<STRUCT<c:INT,b:STRUCT<d:STRING>>>,a:INT,c:TIMESTAMP_NTZ>",
    ],
)
def test_a_column_becomes_the_same_variants_as_its_rows(chance, kind):
    values = [value_of(chance, parse_type(kind)) for _ in range(80)]
    table = pa.table({"v": pa.array(values, parse_type(kind).arrow())})
    slow, quick = answers(f"v {kind}", "SELECT to_variant_object(v) FROM t", [table])
    assert slow[0].column(0).null_count < len(table)
    assert plain(quick[0]) == plain(slow[0])
