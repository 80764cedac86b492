"""What a benchmark asks of an engine. Spark's Python imports this, so it needs no package."""

import hashlib
from dataclasses import dataclass, field, replace

EVENT_TIME = "timestamp_millis(event_time)"
DELAY = "10 seconds"


@dataclass(frozen=True, kw_only=True)
class Workload:
    title: str
    data: str
    """Which input it reads: a folder with one of files for each stream and table."""
    streams: dict
    """Each one's schema, or None for text. One with an `event_time` also gets it as `ts`."""
    tables: dict = field(default_factory=dict)
    """Each has a key and one value."""
    sql: str
    """For both Spark and Tailrace."""
    flink: str | None = None
    """Where Flink needs other SQL. Views may come first, each ending in a semicolon."""
    has_watermark: bool = False
    sink: str = "parquet"
    """Or csv or kafka. Or memory, in update mode. With outputMode changes it is `changes`, which
    keeps the rows as memory does, or `discarded`."""
    partition_by: tuple = ()
    answer: str = "FROM output"
    """DuckDB's SQL, from the rows that were written to those that must be equal."""

    @property
    def is_in_memory(self):
        return self.sink in ("memory", "changes")

    @property
    def output_mode(self):
        return {"memory": "update", "changes": "changes", "discarded": "changes"}.get(
            self.sink, "append"
        )

    @property
    def needs_closing(self):
        """Whether its last windows come out only after a later event."""
        return self.has_watermark and self.sink != "memory"


# Update mode emits a count several times. The final one is the greatest.
FINAL_COUNTS = "SELECT * EXCLUDE (n), max(n) FROM output GROUP BY ALL"


def counts_digest(rows):
    """Of those final counts, for a job that has no DuckDB."""
    final = {(key, start): n for key, start, n in sorted(rows)}
    return f"{sum(final.values())}:{hashlib.sha256(repr(final).encode()).hexdigest()[:16]}"


# Ad count is shaped like the Yahoo benchmark.
SCHEMA = (
    "user_id STRING, page_id STRING, ad_id STRING, ad_type STRING, event_type STRING, "
    "event_time BIGINT, ip_address STRING"
)
NEEDED = "ad_id STRING, event_type STRING, event_time BIGINT"
CAMPAIGNS_SCHEMA = "ad_id STRING, campaign_id STRING"
SQL = """
    SELECT campaign_id, unix_seconds(window.start) AS start, count(*) AS n
    FROM ads JOIN campaigns USING (ad_id) WHERE event_type = 'view'
    GROUP BY campaign_id, window(ts, '10 seconds')
"""
TOPIC = "ads"
ADS = Workload(
    title="Ad count from files",
    data="ads",
    streams={"ads": SCHEMA},
    tables={"campaigns": CAMPAIGNS_SCHEMA},
    sql=SQL,
    flink="""
        CREATE VIEW viewed AS SELECT campaign_id, ts
        FROM ads, LATERAL TABLE(campaigns(ad_id)) AS t(campaign_id) WHERE event_type = 'view';
        SELECT campaign_id, UNIX_TIMESTAMP(CAST(window_start AS STRING)) AS `start`, count(*) AS n
        FROM TUMBLE(TABLE viewed, DESCRIPTOR(ts), INTERVAL '10' SECOND)
        GROUP BY campaign_id, window_start, window_end
    """,
    has_watermark=True,
    sink="memory",
    answer=FINAL_COUNTS,
)
ADS_FROM_KAFKA = replace(ADS, title="Ad count from Kafka", data="messages")
VARIED_ADS = replace(ADS, title="Ad count from files, varied JSON", data="varied")
FEW_ADS = replace(ADS, title="Ad count over 100 rows", data="few")

WORDS = Workload(
    title="Word count",
    data="words",
    streams={"lines": None},
    sql="SELECT word, count(*) AS n FROM lines LATERAL VIEW explode(split(value, ' ')) t AS word "
    "GROUP BY word",
    flink="SELECT word, count(*) AS n FROM lines, UNNEST(SPLIT(`value`, ' ')) AS t(word) "
    "GROUP BY word",
    sink="memory",
    answer=FINAL_COUNTS,
)
