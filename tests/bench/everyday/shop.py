"""Generates a shop's orders, in each of the forms that the jobs read."""

import io
from pathlib import Path

import duckdb
import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
from confluent_kafka import Producer

from tests.bench.data import FILES, PARTITIONS, create_topic
from tests.bench.everyday.job import AVRO, TOPICS

_WARM_UP_FILES = 2
_SPAN_MS = 6 * 3_600_000
_MACROS = """
    CREATE MACRO roll(n, salt, sides) AS CAST(hash(n * 101 + salt) % sides AS INT);
    CREATE MACRO pick(n, salt, words) AS
        split(words, ' ')[roll(n, salt, len(split(words, ' '))) + 1];
    CREATE MACRO skewed(n, salt, sides) AS
        CAST(floor(pow(roll(n, salt, 1000000) / 1e6, 2) * sides) AS INT);
    CREATE MACRO iso(ts) AS strftime(ts, '%Y-%m-%dT%H:%M:%S.%gZ');
"""
_PRODUCTS = """
    SELECT printf('SKU-%05d', n) AS sku, 'Brand ' || roll(n, 1, 200) AS brand,
        pick(n, 2, 'books garden toys kitchen audio shoes sports office') AS category,
        CAST((199 + skewed(n, 3, 20000)) * 0.01 AS DECIMAL(10, 2)) AS price
    FROM range(5000) AS t(n)
"""
_CUSTOMERS = """
    SELECT n AS id,
        pick(n, 1, 'Ada Björn Chen Dara Emil Fatima Gus Hana Ivo José Kim Lena') || ' ' ||
            pick(n, 2, 'Abara Berg Costa Dubois Evans Fischer García Haddad Ito O''Neil') AS name,
        printf('User.%d@%s', n, pick(n, 3, 'example.com example.org mail.example')) AS email,
        pick(n, 4, 'basic basic basic silver silver gold') AS tier,
        {
            'city': pick(n, 5, 'Springfield Newport Riverside Zürich Kingston Salem Victoria'),
            'country': pick(n, 6, 'US US US DE DE GB FR JP BR IN'),
            'zip': printf('%05d', roll(n, 7, 99999))
        } AS address,
        DATE '2019-01-01' + roll(n, 8, 1800) AS joined
    FROM range($count) AS t(n)
"""
# One record in fifty is sent twice, and records are up to half a minute out of order.
_ORDERS = """
    WITH drawn AS (
        SELECT position, position - CAST(position % 50 = 49 AS INT) * 7 AS n
        FROM range($start, $end) AS t(position)
    ), baskets AS (
        SELECT position, n, list_transform(range(1 + skewed(n, 1, 5)), lambda i: {
            'sku': printf('SKU-%05d', skewed(n, 20 + i, 5000)),
            'category': pick(skewed(n, 20 + i, 5000), 2,
                'books garden toys kitchen audio shoes sports office'),
            'quantity': 1 + skewed(n, 30 + i, 4),
            'price': CAST((199 + skewed(n, 40 + i, 20000)) * 0.01 AS DECIMAL(10, 2))
        }) AS items FROM drawn
    )
    SELECT position, CAST(CAST(md5('order' || n) AS UUID) AS TEXT) AS order_id,
        CAST(epoch_ms(1718916000000 + n * $span // $rows - roll(n, 2, 30000)) AS TIMESTAMPTZ) AS ts,
        pick(n, 3, 'placed placed paid paid paid shipped cancelled') AS status,
        pick(n, 4, 'web web app app store') AS channel,
        {'id': id, 'name': name, 'email': email, 'tier': tier, 'address': address} AS customer,
        items,
        CAST(list_sum([i.quantity * i.price FOR i IN items]) AS DECIMAL(12, 2)) AS total,
        pick(id, 9, 'USD USD EUR EUR GBP JPY') AS currency,
        CASE WHEN roll(n, 5, 5) = 0 THEN 'SAVE' || 5 * (1 + roll(n, 6, 5)) END AS coupon,
        split('gift express fragile bulk', ' ')[1 + roll(n, 7, 4):roll(n, 8, 5)] AS tags,
        MAP {
            'device': pick(n, 9, 'ios android desktop'), 'campaign': 'c' || skewed(n, 10, 300)
        } AS attributes,
        CASE WHEN roll(n, 11, 4) = 0 THEN concat_ws(' ',
            pick(n, 12, 'Please Kindly Always Never'), pick(n, 13, 'leave ring knock deliver'),
            pick(n, 14, 'at near behind'), 'the', pick(n, 15, 'door, gate, shed, "office",'),
            printf('or call 555-%04d', roll(n, 16, 10000))
        ) END AS note
    FROM baskets JOIN customers ON id = skewed(n, 17, $count) ORDER BY position
"""
_JSON = """to_json({
    'order_id': order_id, 'ts': iso(ts), 'status': status, 'channel': channel,
    'customer': customer, 'items': items, 'total': total, 'currency': currency, 'coupon': coupon,
    'tags': tags, 'attributes': attributes, 'note': note
})"""
_PAYMENT = """to_json({
    'order_id': order_id, 'paid_at': iso(ts + to_seconds(1 + roll(position, 1, 240))),
    'method': pick(position, 2, 'card card wallet transfer'), 'amount': total
})"""
_CSV = """concat_ws(',', order_id, iso(ts), status, channel, customer.id, customer.name,
    customer.email, customer.address.country, len(items), total, currency, coalesce(coupon, ''),
    coalesce('"' || replace(note, '"', '\\"') || '"', ''))"""
_LOG = """printf('10.%d.%d.%d - %s [%s +0000] "%s %s HTTP/1.1" %s %d "%s" "%s"',
    customer.id // 65536, customer.id // 256 % 256, customer.id % 256,
    CASE customer.tier WHEN 'basic' THEN '-' ELSE 'user' || customer.id END,
    strftime(ts, '%d/%b/%Y:%H:%M:%S'), pick(position, 1, 'GET GET GET POST'),
    printf('/%s/%s?utm_campaign=%s&page=%d', items[1].category, items[1].sku,
        attributes['campaign'], roll(position, 2, 9)),
    pick(position, 3, '200 200 200 200 200 200 302 304 404 500'), 200 + skewed(position, 4, 90000),
    pick(position, 5, '- https://shop.example/ https://search.example/find?q=shop'),
    printf(CASE attributes['device']
        WHEN 'ios' THEN 'Mozilla/5.0 (iPhone; CPU iPhone OS 17_4 like Mac OS X) Safari/%d.1'
        WHEN 'android' THEN 'Mozilla/5.0 (Linux; Android 14; Pixel 8) Chrome/%d.0 Mobile'
        ELSE 'Mozilla/5.0 (Windows NT 10.0; Win64; x64) Gecko/20100101 Firefox/%d.0'
    END, 100 + customer.id % 30))"""
_TEXTS = {
    "orders": ("json", _JSON, "true"),
    "payments": ("json", _PAYMENT, "status IN ('paid', 'shipped') AND position % 50 <> 49"),
    "csv": ("csv", _CSV, "true"),
    "log": ("log", _LOG, "true"),
}
_IS_BAD = "position % 1000 = 500"


def generate(folder, rows):
    """`full` has a folder for each input, and `warm` has the first fifth of each."""
    full = folder / "full"
    for name in [*_TEXTS, "parquet", "avro", "products", "customers"]:
        (full / name).mkdir(parents=True)
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute(f"SET enable_progress_bar = false; SET TimeZone = 'UTC'; {_MACROS}")
    sizes = {"count": max(100, rows // 50)}
    database.execute(f"CREATE TABLE customers AS {_CUSTOMERS}", sizes)
    database.execute(f"COPY customers TO '{full}/customers/all.parquet'")
    database.execute(f"COPY ({_PRODUCTS}) TO '{full}/products/all.parquet'")
    for number in range(FILES):
        part = {"start": number * rows // FILES, "end": (number + 1) * rows // FILES}
        given = sizes | part | {"span": _SPAN_MS, "rows": rows}
        database.execute(f"CREATE OR REPLACE TABLE orders AS {_ORDERS}", given)
        _write_forms(database, full, f"{number:02}")
    for source in full.iterdir():
        (target := folder / "warm" / source.name).mkdir(parents=True)
        for path in sorted(source.iterdir())[:_WARM_UP_FILES]:
            (target / path.name).hardlink_to(path)


def _write_forms(database, folder, stem):
    """In each form but Parquet, one record in a thousand is cut short."""
    for name, (suffix, text, condition) in _TEXTS.items():
        database.execute(f"""
            COPY (
                SELECT CASE WHEN {_IS_BAD} THEN left(line, 45) ELSE line END
                FROM (SELECT position, CAST({text} AS TEXT) AS line FROM orders WHERE {condition})
            ) TO '{folder}/{name}/{stem}.{suffix}' (FORMAT csv, HEADER false, QUOTE '', ESCAPE '')
        """)
    database.execute(
        f"COPY (SELECT * EXCLUDE position FROM orders) TO '{folder}/parquet/{stem}.parquet'"
    )
    records = database.sql(f"""
        SELECT order_id, epoch_ms(ts) AS ts, status, channel, customer, currency, coupon, tags,
            [struct_update(i, price := CAST(i.price AS DOUBLE)) FOR i IN items] AS items,
            CAST(total AS DOUBLE) AS total, {_IS_BAD} AS is_bad
        FROM orders
    """).to_arrow_table()
    schema = fastavro.parse_schema(AVRO)
    values = [_avro(schema, record) for record in records.to_pylist()]
    pq.write_table(pa.table({"value": values}), f"{folder}/avro/{stem}.parquet")


def _avro(schema, record):
    fastavro.schemaless_writer(data := io.BytesIO(), schema, record)
    return data.getvalue()[: 45 if record["is_bad"] else None]


def fill_topics(kafka, folder):
    """Each is named after its folder, as in `warm-orders`."""
    producer = Producer({"bootstrap.servers": kafka.address, "linger.ms": 50})
    for source in (Path(folder, size, name) for size in ("full", "warm") for name in TOPICS):
        create_topic(kafka, topic := f"{source.parent.name}-{source.name}")
        for path in sorted(source.iterdir()):
            is_text = path.suffix != ".parquet"
            values = path.read_bytes().splitlines() if is_text else _messages(path)
            for number, value in enumerate(values):
                producer.produce(topic, value, partition=number % PARTITIONS)
                if number % 50_000 == 0:
                    producer.flush()
            producer.flush()


def _messages(path):
    return pq.read_table(path)["value"].to_pylist()
