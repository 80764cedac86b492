"""The sweep's input: shop orders, with a column of each type and of each usual kind of text."""

import duckdb
import pyarrow.parquet as pq

GROUPS = 100
_WORDS = "['red', 'Blue', 'green', 'steel', 'Paper', 'lamp', 'chair', 'cable', 'Kettle', 'pen']"


def _draw(salt, count):
    return f"CAST(hash(n, {salt}) % {count} AS BIGINT)"


def _word(salt):
    return f"{_WORDS}[1 + {_draw(salt, 10)}]"


def _several(element):
    return f"list_transform(range(1 + {_draw(1, 6)}), lambda e: {element})"


_TIME = f"make_timestamp(1709000000000000 + n * 9000000 + {_draw(2, 9_000_000)})"
_URL = f"'/shop/' || {_word(3)} || '?q=' || {_word(4)} || '+' || {_draw(5, 9999)} || '%21&p=2'"
# By name: Spark's type, and DuckDB SQL for row n.
COLUMNS = {
    "id": ("BIGINT", "n"),
    "shop": ("INT", f"{_draw(6, GROUPS)}::INTEGER"),
    "qty": ("INT", f"(1 + {_draw(7, 9)})::INTEGER"),
    "code": ("INT", f"(1 + {_draw(8, 30_000)})::INTEGER"),
    "customer": ("BIGINT", _draw(9, 5_000_000)),
    "price": ("DOUBLE", f"(1 + {_draw(10, 99_999)}) / 100"),
    "share": ("DOUBLE", f"(1 + {_draw(11, 999_999)}) / 1e6"),
    "amount": ("DECIMAL(12,2)", f"({_draw(12, 9_999_999)} / 100)::DECIMAL(12,2)"),
    "rate": ("DECIMAL(6,4)", f"((1 + {_draw(13, 20_000)}) / 1e4)::DECIMAL(6,4)"),
    "total": ("DECIMAL(38,18)", f"({_draw(14, 9_999_999)} / 100)::DECIMAL(12,2)::DECIMAL(38,18)"),
    "paid": ("BOOLEAN", f"{_draw(15, 3)} > 0"),
    "title": (
        "STRING",
        f"concat_ws(' ', {_word(16)}, {_word(17)}, {_word(18)}, {_draw(19, 9999)})",
    ),
    "word": ("STRING", _word(20)),
    "city": ("STRING", f"['Zürich', 'Łódź', 'Paris', 'São Paulo'][1 + n % 4] || {_draw(21, 999)}"),
    "note": ("STRING", f"CASE WHEN {_draw(22, 4)} > 0 THEN {_word(23)} END"),
    "digits": ("STRING", f"{_draw(24, 30_000)}::VARCHAR"),
    "figure": ("STRING", f"printf('%.2f', {_draw(25, 99_999)} / 100)"),
    "stamp": ("STRING", f"strftime({_TIME}, '%Y-%m-%d %H:%M:%S')"),
    "logged": ("STRING", f"strftime({_TIME}, '%d/%b/%Y:%H:%M:%S +0100')"),
    "url": ("STRING", f"'https://' || lower({_word(26)}) || '.example' || {_URL}"),
    "js": (
        "STRING",
        f"to_json({{a: {_draw(27, 999)}, b: {_word(28)}, c: [n, 2], d: {{e: n / 4}}}})::VARCHAR",
    ),
    "csv": ("STRING", f"concat_ws(',', n, {_word(29)}, {_draw(30, 999)} / 4)"),
    "xml": ("STRING", f"'<p><a>' || {_draw(31, 999)} || '</a><b>' || {_word(32)} || '</b></p>'"),
    "bytes": ("BINARY", "unhex(md5(n::VARCHAR))"),
    "ts": ("TIMESTAMP", f"{_TIME}::TIMESTAMPTZ"),
    "wall": ("TIMESTAMP_NTZ", _TIME),
    "day": ("DATE", f"DATE '2023-01-01' + {_draw(33, 900)}::INTEGER"),
    "xs": ("ARRAY<INT>", _several("(hash(n, e) % 20)::INTEGER")),
    "tags": ("ARRAY<STRING>", _several(f"{_WORDS}[1 + (hash(n, e) % 10)::INTEGER]")),
    "items": (
        "ARRAY<STRUCT<sku:STRING,n:INT,cost:DOUBLE>>",
        _several(
            "{sku: 'sku-' || hash(n, e) % 5000, n: (1 + hash(e, n) % 4)::INTEGER, "
            "cost: hash(n + e) % 9999 / 100}"
        ),
    ),
    "vector": ("ARRAY<FLOAT>", "list_transform(range(8), lambda e: (hash(n, e) % 99 / 8)::FLOAT)"),
    "attrs": ("MAP<STRING,INT>", f"MAP {{'size': {_draw(34, 50)}::INTEGER, {_word(35)}: 1}}"),
    "address": ("STRUCT<zip:INT,street:STRING>", f"{{zip: n::INTEGER, street: {_word(36)}}}"),
}


def schema_of(names):
    return ", ".join(f"{name} {COLUMNS[name][0]}" for name in names)


SCHEMA = schema_of(COLUMNS)


def table(count):
    columns = ", ".join(f'{sql} AS "{name}"' for name, (_, sql) in COLUMNS.items())
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        return connection.sql(f"SELECT {columns} FROM range({count}) r(n)").to_arrow_table()


def write(folder, count):
    folder.mkdir(parents=True)
    pq.write_table(table(count), folder / "orders.parquet")
    return folder
