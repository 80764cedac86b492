"""Input for ad count and word count."""

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from confluent_kafka import Producer
from confluent_kafka.admin import NewTopic

from tests.bench.workload import TOPIC

FILES = 10
PARTITIONS = 4
_VOCABULARY, _WORDS_IN_A_LINE = 20_000, 10
_LINES_TO_A_BAD_ONE = 1000


def generate(folder, rows, varied=False, files=FILES):
    """1,000 ads in 100 campaigns, and 100 events to a millisecond. With `varied`, one record in
    fifty has a null or an escape, as most real data does."""
    for name in ("ads", "campaigns"):
        (folder / name).mkdir(parents=True)
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET enable_progress_bar = false")
    database.execute("CREATE MACRO id(kind, n) AS CAST(CAST(md5(kind || n) AS UUID) AS TEXT)")
    database.sql(
        "SELECT id('ad', range) AS ad_id, id('c', range // 10) AS campaign_id FROM range(1000)"
    ).query("rows", f"COPY rows TO '{folder}/campaigns/all.json'")
    address = "'10.0.0.' || n % 250"
    if varied:
        address = f"CASE n % 100 WHEN 0 THEN NULL WHEN 50 THEN 'a\"b' ELSE {address} END"
    for number in range(files):
        path = folder / "ads" / f"{number:02}.json"
        database.execute(f"""
            COPY (
                SELECT id('u', n) AS user_id, id('p', n) AS page_id,
                    id('ad', hash(n) % 1000) AS ad_id,
                    string_split('banner modal sponsored-search mail mobile', ' ')
                        [CAST(hash(n, 1) % 5 AS INT) + 1] AS ad_type,
                    string_split('view click purchase', ' ')
                        [CAST(hash(n, 2) % 3 AS INT) + 1] AS event_type,
                    1700000000000 + n // 100 AS event_time, {address} AS ip_address
                FROM range({number * rows // files}, {(number + 1) * rows // files}) AS t(n)
            ) TO '{path}'
        """)


def add_bad_records(folder):
    """One line in a thousand is followed by its own first half."""
    for path in folder.iterdir():
        lines = path.read_bytes().splitlines()
        for n in range(_LINES_TO_A_BAD_ONE - 1, len(lines), _LINES_TO_A_BAD_ONE):
            lines[n] += b"\n" + lines[n][: len(lines[n]) // 2]
        path.write_bytes(b"\n".join([*lines, b""]))


def repeat(folder, target, copies):
    """A larger backlog of ads: more links to the same files, so it has the same windows."""
    (target / "ads").mkdir(parents=True)
    (target / "campaigns").symlink_to(folder / "campaigns")
    for path in (folder / "ads").iterdir():
        for copy in range(copies):
            (target / "ads" / f"{copy}-{path.name}").hardlink_to(path)
    return target


def generate_words(folder, count):
    """Lines of words whose frequencies follow Zipf's law."""
    chance = np.random.default_rng(0)
    letters = chance.integers(ord("a"), ord("z") + 1, (_VOCABULARY, 9), np.uint8)
    # Common words are short. The last letter keeps one from being read as a number, or as `nan`.
    vocabulary = pa.array(
        f"{row[: 1 + rank.bit_length() // 2].tobytes().decode()}q"
        for rank, row in enumerate(letters)
    )
    (folder / "lines").mkdir(parents=True)
    lines = count // FILES // _WORDS_IN_A_LINE
    for number in range(FILES):
        ranks = _VOCABULARY ** chance.random((_WORDS_IN_A_LINE, lines))
        words = map(vocabulary.take, ranks.astype(np.int64) - 1)
        text = "\n".join([*pc.binary_join_element_wise(*words, " ").to_pylist(), ""])
        (folder / "lines" / f"{number:02}.txt").write_text(text)


def create_topic(kafka, topic):
    kafka.admin.create_topics([NewTopic(topic, PARTITIONS)])[topic].result()


def fill_topic(kafka, folder, topic=TOPIC, files=None):
    create_topic(kafka, topic)
    producer = Producer({"bootstrap.servers": kafka.address, "linger.ms": 50})
    for path in sorted((folder / "ads").iterdir())[:files]:
        with path.open("rb") as lines:
            for number, line in enumerate(lines):
                producer.produce(topic, line[:-1], partition=number % PARTITIONS)
                if number % 50_000 == 0:
                    producer.flush()
    producer.flush()
