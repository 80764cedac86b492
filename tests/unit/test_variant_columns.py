"""The kernels give the very bytes and values that Python gives for a variant."""

import json
import random
from decimal import Decimal
from unittest.mock import patch
from uuid import UUID

import numpy as np
import pyarrow as pa
import pytest
from tailrace import QueryError
from tailrace import datatypes as dt
from tailrace.formats.variant import Temporal, binary, columns, text

from tests.support.statements import answers, plain

KEYS = ["a", "b", "ab", "", "é", "\U0001f600", "\uffff", 'q"\n', "k" * 40, "what?"]
NUMBERS = [
    "0",
    "-0",
    "1",
    "-1",
    "127",
    "128",
    "-128",
    "-129",
    "32768",
    "2147483647",
    "2147483648",
    "-2147483649",
    "9007199254740993",
    "9223372036854775807",
    "9223372036854775808",
    "-9223372036854775808",
    "18446744073709551617",
    "0.0",
    "-0.0",
    "1.50",
    "-2.5",
    "100.00",
    "99999999.995",
    "0.000000001",
    "0.0000000001",
    "123456789.0",
    "0.1234567890123456789",
    "0.0012345678901234567",
    "0.00000000000000000000000001",
    "1e0",
    "-1.5E-7",
    "1e999",
    "1e-999",
    "2e+308",
    "1e1000",
    "4.9e-324",
    "1.2345678901234567e18",
    "1.00000000000000000000000000000000000000001",
]
STRINGS = ['"12"', '"1.5"', '"true"', '"2024-01-02"', r'"\ud800"', r'"\u0001\u001f\b\/\u000b"']
MISTAKES = ["01", "1.", ".5", "-", "+1", "1e", "1.2.3", "NaN", "tru", "nullx", "'a'", '"\t"', ""]
TARGETS = [
    *[
        "string",
        "int",
        "tinyint",
        "bigint",
        "double",
        "float",
        "boolean",
        "date",
        "timestamp",
        "binary",
        "variant",
    ],
    *["decimal(10,2)", "decimal(38,20)", "decimal(2,2)", "array<variant>", "map<string,variant>"],
    *["struct<a:int,b:variant>", "array<string>"],
]


@pytest.fixture
def chance(request):
    return random.Random(request.config.getoption("--seed"))


def document(chance, depth=0):
    space = chance.choice(["", "", "", " ", "\n\t"])
    match chance.randrange(0 if depth < 3 else 3, 9 if depth else 4):
        case 0 | 1:
            keys = chance.sample(KEYS[: chance.choice([4, 10])], chance.randrange(5))
            keys += keys[:1] if chance.random() < 0.03 else []
            spelt = (json.dumps(key, ensure_ascii=chance.random() < 0.5) for key in keys)
            inside = ",".join(f"{key}{space}:{document(chance, depth + 1)}" for key in spelt)
            return f"{space}{{{inside}{space}}}"
        case 2:
            items = (document(chance, depth + 1) for _ in range(chance.randrange(4)))
            return f"[{space}{','.join(items)}]{space}"
        case 3 | 4:
            return space + chance.choice(NUMBERS)
        case 5:
            return str(
                round(chance.uniform(-1, 1) * 10 ** chance.randrange(18), chance.randrange(6))
            )
        case 6:
            letters = chance.choices('abcdefgé\U0001f600"\\\n', k=chance.choice([0, 3, 45, 64]))
            return json.dumps("".join(letters), ensure_ascii=chance.random() < 0.5)
        case 7:
            return chance.choice(MISTAKES if chance.random() < 0.1 else STRINGS)
    return chance.choice(["null", "true", "false"])


def documents(chance, count):
    found = [document(chance) for _ in range(count)]
    cut = [each[: chance.randrange(len(each) + 1)] for each in found[: count // 20]]
    return [*found, *cut, *(f"{each} ]" for each in found[:10]), None]


def encoded(written):
    try:
        return binary.encode(text.parse(written))
    except (ValueError, QueryError):
        return None


def test_json_is_encoded_to_the_same_bytes(chance):
    large = [
        list(range(300)),
        {f"k{n}": 1e-9 for n in range(300)},
        {"x" * 70_000: ["y" * 70_000, 1e30]},
        *({f"{n}-{m}": m for m in range(50)} for n in range(100)),
    ]
    usual = [*map(json.dumps, large), "[" * 200 + "]" * 200, "12", "-1.5e3", '"a"', " null "]
    rare = ["[" * 201 + "]" * 201, json.dumps([{str(n): 1} for n in range(4000)])]
    texts = usual + rare + documents(chance, 3000)
    found = columns.parse(pa.array(["x", *texts])[1:], odd := np.zeros(len(texts), bool))
    assert not odd[: len(usual)].any()
    assert odd.mean() < 0.5
    for written, row, is_odd in zip(texts, found.to_pylist(), odd, strict=True):
        if not is_odd:
            assert (row and tuple(row.values())) == (written and encoded(written)), written


def variants(chance, count):
    rare = [np.float32(1.5), b"x", UUID(int=1), Decimal(5), float("nan"), -np.inf, -(2**63)]
    rare += [Temporal(kind, 19_000) for kind in (dt.DATE, dt.TIMESTAMP, dt.TIMESTAMP_NTZ)]
    rare.append(Temporal(dt.DATE, 2**31 - 2))
    trees = [*rare, *({"a": each} for each in rare), *([each] for each in rare)]
    parsed = [written and encoded(written) for written in documents(chance, count)]
    return [*map(binary.encode, trees), *(each or None for each in parsed)]


def as_table(pairs):
    return pa.table({"v": pa.array(pairs, dt.VARIANT.arrow())})


@pytest.mark.parametrize("target", TARGETS)
def test_a_path_gives_the_same_value(chance, target):
    paths = ["$", "$.a", chance.choice(["$[0]", "$.b[1]", "$['']", "$.é", "$[1].a"])]
    values = ", ".join(f"try_variant_get(v, \"{path}\", '{target}')" for path in paths)
    table = as_table(variants(chance, 400))
    slow, quick = answers("v VARIANT", f"SELECT {values} FROM t", [table])
    assert slow[0].column(0).null_count < len(table)
    assert plain(quick[0]) == plain(slow[0])


@pytest.mark.parametrize(
    "sql",
    [
        "to_json(v)",
        "schema_of_variant(v), is_valid_variant(v)",
        "variant_strip_nulls(v)",
        "v::boolean",
        "v:a::string",
        "v:a",
        "v::struct<a:string>",
        "v::array<variant>",
        "x.* FROM t, LATERAL variant_explode(v) x --",
    ],
)
def test_damage_and_misfits_give_the_same_answer_or_error(chance, sql):
    whole = [each for each in variants(chance, 30) if each]
    damaged = []
    for pair in whole:
        parts = list(map(bytearray, pair))
        part = chance.choice([parts[0], *parts])
        place = chance.randrange(min(len(part), 12))
        part[place : place + chance.choice([1, 1, 1, 99])] = [chance.choice([0, 1, 2, 3, 9, 255])]
        damaged.append(tuple(map(bytes, parts)))
    pairs = damaged + chance.sample(whole, 20)
    slow, quick = answers("v VARIANT", f"SELECT {sql} FROM t", [as_table([p]) for p in pairs])
    assert {type(each) for each in slow} == {str, pa.Table}
    for pair, one, other in zip(pairs, slow, quick, strict=True):
        assert plain(one) == plain(other), pair


@pytest.mark.parametrize("path", ["$.a", "$[0]", "$[2]", "$.b[1]", "$['']", "$[1].é", "$['q\"\n']"])
def test_a_change_gives_the_same_bytes(chance, path):
    at = "'" + path.replace("'", "\\'") + "'"
    calls = [f"try_variant_{name}(v, {at}, w)" for name in ("set", "insert", "array_append")]
    calls += [f"try_variant_set(v, {at}, w, false)", f"variant_delete(v, {at}, '$.b', '$[0]')"]
    calls += ["try_variant_array_append(v, '$', w)"]
    table = as_table(pairs := variants(chance, 400))
    table = table.append_column("w", as_table(chance.sample(pairs, len(pairs)))["v"])
    slow, quick = answers("v VARIANT, w VARIANT", f"SELECT {', '.join(calls)} FROM t", [table])
    assert slow[0].column(0).null_count < len(table)
    assert plain(quick[0]) == plain(slow[0])


def test_schemas_and_stripped_nulls_are_the_same(chance):
    sql = """SELECT schema_of_variant(v), is_valid_variant(v), variant_strip_nulls(v),
        variant_strip_nulls(v, false) FROM t"""
    nulls = ['[null,{"a":null,"b":[null],"null":"null"},null,null,1,null]', "null", '{"a":null}']
    table = as_table([*variants(chance, 1500), *map(encoded, [*nulls, *NUMBERS])])
    slow, quick = answers("v VARIANT", sql, [table])
    assert plain(quick[0]) == plain(slow[0])


def test_a_text_is_parsed_once_and_its_paths_are_read_together():
    sql = """SELECT v:a::int, v:b.c::string, try_variant_get(v, '$.a', 'date'), v:b
        FROM (SELECT try_parse_json(string(b)) AS v FROM t) WHERE v:a::int > 0"""
    texts = [b'{"a":1,"b":{"c":"\xff"}}', b'{"a":0}', b"{", None, b'{"a":"2"}']
    with patch.object(columns, "parse", wraps=columns.parse) as parse:
        _, [found] = answers("b BINARY", sql, [pa.table({"b": texts})])
    assert [each.to_pylist() for each in found.columns[:2]] == [[1, 2], ["\ufffd", None]]
    # The second call makes `v:b`.
    assert [len(call.args[0]) for call in parse.call_args_list] == [4, 3]
