"""Nexmark's queries, as Spark can run them, and in Flink's SQL where that differs.

Those that would revise their result for ever (4, 9 and 15 to 19) report once for each day. The
input is all of one day, so that is the result at which they would have ended.
"""

import re

from tests.bench.workload import FINAL_COUNTS, Workload

STREAMS = {
    "person": "id BIGINT, name STRING, email STRING, credit_card STRING, city STRING, "
    "state STRING, event_time BIGINT, extra STRING",
    "auction": "id BIGINT, item STRING, description STRING, initial_bid BIGINT, reserve BIGINT, "
    "event_time BIGINT, expires BIGINT, seller BIGINT, category BIGINT, extra STRING",
    "bid": "auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, "
    "event_time BIGINT, extra STRING",
}
QUERIES = {}
MORE_EVENTS = 4
"""The quicker queries get this many times the input, so that starting is a small part of a run."""
_SLOWER = (4, 5, 7, 9, 16, 18, 19, 20)


def _query(number, title, sql, flink=None, **options):
    read = re.findall(r"(?:FROM|JOIN) (\w+)", sql)
    QUERIES[f"q{number}"] = Workload(
        title=f"q{number} {title}",
        data="events" if number in _SLOWER else "more_events",
        streams={name: schema for name, schema in STREAMS.items() if name in read},
        sql=sql,
        flink=flink,
        has_watermark="window(ts" in sql,
        **options,
    )


def _tumble(table, length="'1' DAY"):
    return f"TUMBLE(TABLE {table}, DESCRIPTOR(ts), INTERVAL {length})"


_DAY, _TEN_S, _WINDOW = (
    "window(ts, '1 day')",
    "window(ts, '10 seconds')",
    "window_start, window_end",
)
_TEN = "'10' SECOND"
# No auction lasts a second. The constant bound is what lets an engine forget one.
_VALID_BIDS = """
    FROM auction a JOIN bid b ON a.id = b.auction AND b.event_time <= a.expires
        AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' SECOND
"""
_LEVELS = ["price < 10000", "price >= 10000 AND price < 1000000", "price >= 1000000"]


def _by_level(name, template):
    """An aggregate over all bids, and over those of each level of price."""
    filters = ["", *(f" FILTER (WHERE {level})" for level in _LEVELS)]
    return ", ".join(f"{template.format(each)} AS {name}{n}" for n, each in enumerate(filters))


BIDS = _by_level("bids", "count(*){}")
_COUNTS, DISTINCT_COUNTS = (
    ", ".join([BIDS, *(_by_level(f"{key}s", form % key) for key in ("bidder", "auction"))])
    for form in ("size(collect_set(%s){})", "count(DISTINCT %s){}")
)


def _flink_top(rows, keys, order, count, columns):
    return f"""
        SELECT {columns} FROM (
            SELECT *, row_number() OVER (PARTITION BY {_WINDOW}, {keys} ORDER BY {order}) AS place
            FROM {_tumble(rows)}
        ) WHERE place <= {count}
    """


_query(0, "Pass through", "SELECT auction, bidder, price, ts, extra FROM bid")
_query(1, "Currency", "SELECT auction, bidder, 0.908 * price AS price, ts, extra FROM bid")
_query(2, "Selection", "SELECT auction, price FROM bid WHERE mod(auction, 123) = 0")
_query(
    3,
    "Local items",
    """
    SELECT p.name, p.city, p.state, a.id FROM auction a JOIN person p ON a.seller = p.id
    WHERE a.category = 10 AND p.state IN ('OR', 'ID', 'CA')
    """,
)
_query(
    4,
    "Category prices",
    f"""
    WITH valid AS (SELECT a.id, a.category, b.price, b.ts {_VALID_BIDS}),
    won AS (SELECT window, category, max(price) AS price FROM valid GROUP BY {_DAY}, id, category)
    SELECT category, avg(price) AS price FROM won GROUP BY window(window, '1 day'), category
    """,
    f"""
    CREATE VIEW valid AS SELECT a.id, a.category, b.price, b.ts {_VALID_BIDS};
    CREATE VIEW won AS SELECT window_time AS ts, category, max(price) AS price
    FROM {_tumble("valid")} GROUP BY {_WINDOW}, window_time, id, category;
    SELECT category, avg(CAST(price AS DOUBLE)) AS price FROM {_tumble("won")}
    GROUP BY {_WINDOW}, category
    """,
)
_query(
    5,
    "Hot items",
    """
    WITH counts AS (
        SELECT window, auction, count(*) AS n FROM bid
        GROUP BY window(ts, '10 seconds', '2 seconds'), auction
    ), most AS (SELECT window, max(n) AS n FROM counts GROUP BY window)
    SELECT c.auction, c.n FROM counts c JOIN most m ON c.window = m.window AND c.n = m.n
    """,
    f"""
    CREATE VIEW counts AS SELECT {_WINDOW}, auction, count(*) AS n
    FROM HOP(TABLE bid, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL {_TEN})
    GROUP BY {_WINDOW}, auction;
    CREATE VIEW most AS SELECT {_WINDOW}, max(n) AS n FROM counts GROUP BY {_WINDOW};
    SELECT c.auction, c.n FROM counts c
    JOIN most m ON c.window_start = m.window_start AND c.window_end = m.window_end AND c.n = m.n
    """,
)
_query(
    7,
    "Highest bid",
    f"""
    WITH bids AS (SELECT {_TEN_S} AS w, auction, price, bidder, event_time, extra FROM bid),
    top AS (SELECT window AS w, max(price) AS price FROM bid GROUP BY {_TEN_S})
    SELECT b.auction, b.price, b.bidder, b.event_time, b.extra
    FROM bids b JOIN top t ON b.w = t.w AND b.price = t.price
    """,
    f"""
    CREATE VIEW top AS SELECT max(event_time) / 10000 AS w, max(price) AS price
    FROM {_tumble("bid", _TEN)} GROUP BY {_WINDOW};
    SELECT b.auction, b.price, b.bidder, b.event_time, b.extra
    FROM bid b JOIN top t ON b.event_time / 10000 = t.w AND b.price = t.price
    """,
)
_query(
    8,
    "New users",
    f"""
    WITH people AS (SELECT window, id, name FROM person GROUP BY {_TEN_S}, id, name),
    sellers AS (SELECT window, seller FROM auction GROUP BY {_TEN_S}, seller)
    SELECT p.id, p.name, p.window.start FROM people p
    JOIN sellers s ON p.id = s.seller AND p.window = s.window
    """,
    f"""
    CREATE VIEW people AS SELECT {_WINDOW}, id, name FROM {_tumble("person", _TEN)}
    GROUP BY {_WINDOW}, id, name;
    CREATE VIEW sellers AS SELECT {_WINDOW}, seller FROM {_tumble("auction", _TEN)}
    GROUP BY {_WINDOW}, seller;
    SELECT p.id, p.name, p.window_start FROM people p JOIN sellers s
    ON p.id = s.seller AND p.window_start = s.window_start AND p.window_end = s.window_end
    """,
)
OFFERS = f"""
    SELECT a.id, b.price, -b.event_time AS earliness, b.bidder, b.extra AS bid_extra, a.item,
        a.description, a.initial_bid, a.reserve, a.event_time, a.expires, a.seller, a.category,
        a.extra, b.ts {_VALID_BIDS}
"""
OFFER = (
    "price, earliness, bidder, bid_extra, item, description, initial_bid, reserve, event_time, "
    "expires, seller, category, extra"
)
_query(
    9,
    "Winning bids",
    f"""
    SELECT id, best.*
    FROM (SELECT id, max(struct({OFFER})) AS best FROM ({OFFERS}) GROUP BY {_DAY}, id)
    """,
    f"CREATE VIEW offers AS {OFFERS};"
    + _flink_top(
        "offers",
        "id",
        "price DESC, earliness DESC, bidder DESC, bid_extra DESC",
        1,
        f"id, {OFFER}",
    ),
)
_query(
    10,
    "Log to files",
    """
    SELECT auction, bidder, price, ts, extra, date_format(ts, 'yyyy-MM-dd') AS dt,
        date_format(ts, 'HH:mm') AS hm
    FROM bid
    """,
    sink="csv",
    partition_by=("dt", "hm"),
)
_query(
    11,
    "User sessions",
    """
    SELECT bidder, count(*) AS n, session_window.start, session_window.end FROM bid
    GROUP BY bidder, session_window(ts, '10 seconds')
    """,
    f"""
    SELECT bidder, count(*) AS n, SESSION_START(ts, INTERVAL {_TEN}) AS began,
        SESSION_END(ts, INTERVAL {_TEN}) AS ended
    FROM bid GROUP BY bidder, SESSION(ts, INTERVAL {_TEN})
    """,
)
_query(
    12,
    "Clock windows",
    """
    SELECT bidder, unix_seconds(window.start) AS start, count(*) AS n FROM bid
    GROUP BY bidder, window(current_timestamp(), '10 seconds')
    """,
    # Flink's own windows of processing time lose their last rows when the input ends.
    """
    SELECT bidder, w AS `start`, count(*) AS n
    FROM (SELECT bidder, UNIX_TIMESTAMP() / 10 AS w FROM bid) GROUP BY bidder, w
    """,
    sink="memory",
    answer=f"SELECT bidder, sum(n) FROM ({FINAL_COUNTS}) AS t(bidder, start, n) GROUP BY bidder",
)
_query(
    13,
    "Side input",
    "SELECT auction, bidder, price, ts, label FROM bid JOIN side_input ON auction % 10000 = id",
    """
    SELECT auction, bidder, price, ts, label
    FROM bid, LATERAL TABLE(side_input(auction % 10000)) AS t(label)
    """,
    tables={"side_input": "id BIGINT, label STRING"},
)
_query(
    14,
    "Calculation",
    """
    SELECT auction, bidder, 0.908 * price AS price,
        CASE WHEN hour(ts) BETWEEN 8 AND 18 THEN 'dayTime'
            WHEN hour(ts) <= 6 OR hour(ts) >= 20 THEN 'nightTime'
            ELSE 'otherTime' END AS time_of_day,
        ts, extra, char_length(extra) - char_length(replace(extra, 'c', '')) AS c_count
    FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000
    """,
)
_query(
    15,
    "Bid statistics",
    f"SELECT window.start, {_COUNTS} FROM bid GROUP BY {_DAY}",
    f"SELECT window_start, {DISTINCT_COUNTS} FROM {_tumble('bid')} GROUP BY {_WINDOW}",
)
LAST_MINUTE = "max(date_format(ts, 'HH:mm')) AS last_minute"
_query(
    16,
    "Channel statistics",
    f"SELECT channel, window.start, {LAST_MINUTE}, {_COUNTS} FROM bid GROUP BY {_DAY}, channel",
    f"""
    SELECT channel, window_start, {LAST_MINUTE}, {DISTINCT_COUNTS} FROM {_tumble("bid")}
    GROUP BY {_WINDOW}, channel
    """,
)
PRICES = (
    "min(price) AS lowest, max(price) AS highest, avg(CAST(price AS DOUBLE)) AS mean, "
    "sum(price) AS total"
)
_query(
    17,
    "Auction statistics",
    f"SELECT auction, window.start, {BIDS}, {PRICES} FROM bid GROUP BY {_DAY}, auction",
    f"""
    SELECT auction, window_start, {BIDS}, {PRICES} FROM {_tumble("bid")}
    GROUP BY {_WINDOW}, auction
    """,
)
_LAST = "event_time, price, extra, channel, url"
_query(
    18,
    "Last bid",
    f"""
    SELECT auction, bidder, latest.* FROM (
        SELECT auction, bidder, max(struct({_LAST})) AS latest FROM bid
        GROUP BY {_DAY}, auction, bidder
    )
    """,
    _flink_top(
        "bid",
        "auction, bidder",
        "event_time DESC, price DESC, extra DESC",
        1,
        f"auction, bidder, {_LAST}",
    ),
)
_RANKED = "price, event_time, extra, bidder, channel, url"
_query(
    19,
    "Top ten bids",
    f"""
    SELECT auction, pos + 1 AS place, col.* FROM (
        SELECT auction, slice(sort_array(collect_list(struct({_RANKED})), false), 1, 10) AS top
        FROM bid GROUP BY {_DAY}, auction
    ) LATERAL VIEW posexplode(top) ranked
    """,
    _flink_top(
        "bid",
        "auction",
        "price DESC, event_time DESC, extra DESC",
        10,
        f"auction, place, {_RANKED}",
    ),
)
_query(
    20,
    "Bids with auctions",
    """
    SELECT b.auction, bidder, price, channel, url, b.ts, b.extra, item, description, initial_bid,
        reserve, a.ts AS opened, expires, seller, category, a.extra AS auction_extra
    FROM bid b JOIN auction a ON b.auction = a.id WHERE category = 10
    """,
)
_CHANNEL_ID = "regexp_extract(url, '(&|^)channel_id=([^&]*)', 2)"
_query(
    21,
    "Channel id",
    f"""
    SELECT auction, bidder, price, channel,
        CASE lower(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2'
            WHEN 'baidu' THEN '3' ELSE {_CHANNEL_ID} END AS channel_id
    FROM bid
    WHERE lower(channel) IN ('apple', 'google', 'facebook', 'baidu') OR {_CHANNEL_ID} <> ''
    """,
)
_query(
    22,
    "URL folders",
    """
    SELECT auction, bidder, price, channel, split(url, '/')[3] AS first_folder,
        split(url, '/')[4] AS second_folder, split(url, '/')[5] AS third_folder
    FROM bid
    """,
    """
    SELECT auction, bidder, price, channel, SPLIT_INDEX(url, '/', 3) AS first_folder,
        SPLIT_INDEX(url, '/', 4) AS second_folder, SPLIT_INDEX(url, '/', 5) AS third_folder
    FROM bid
    """,
)
