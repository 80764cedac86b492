"""Where a new query begins, and where a table ends, by Spark's rules."""

from collections.abc import Mapping
from datetime import datetime

from confluent_kafka.admin import OffsetSpec

from tailrace.connectors.kafka.cluster import Cluster
from tailrace.connectors.kafka.topics import TopicPartitionKey
from tailrace.connectors.protocols.sources import Warn
from tailrace.errors import QueryError
from tailrace.spec.connectors.kafka import KafkaInput, KafkaTable, Offsets

_LATEST, _EARLIEST = -1, -2


def starting_offsets(
    options: KafkaInput, brokers: Cluster, places: list[TopicPartitionKey], warn: Warn
) -> dict[TopicPartitionKey, int]:
    wanted = _wanted_start(options, brokers, places)
    firsts = brokers.look_up(dict.fromkeys(places, OffsetSpec.earliest()))
    ends = brokers.look_up(dict.fromkeys(places, OffsetSpec.latest()))
    found = {}
    for place, offset in wanted.items():
        first, end = firsts[place], ends[place]
        exact = {_EARLIEST: first, _LATEST: end}.get(offset, offset)
        found[place] = min(max(exact, first), end)
        if found[place] != exact:
            problem = (
                f"Reading cannot begin at offset {exact} of topic {place[0]}, partition "
                f"{place[1]}, which starts at {first} and ends at {end}."
            )
            if options.fail_on_data_loss:
                raise QueryError(
                    f"{problem} Correct the source's startingOffsets, or set its failOnDataLoss "
                    "to false to begin at the nearest offset."
                )
            warn(f"{problem} Beginning at {found[place]}.")
    return found


def ending_offsets(
    options: KafkaTable, brokers: Cluster, places: list[TopicPartitionKey]
) -> dict[TopicPartitionKey, int]:
    given = options.ending_timestamp, options.ending_offsets_by_timestamp, options.ending_offsets
    wanted, _ = _wanted("ending", *given, brokers, places)
    ends = brokers.look_up(dict.fromkeys(places, OffsetSpec.latest()))
    for place, offset in wanted.items():
        if offset > ends[place] and options.fail_on_data_loss:
            raise QueryError(
                f"Reading cannot end at offset {offset} of topic {place[0]}, partition {place[1]}, "
                f"which ends at {ends[place]}. Correct endingOffsets, or set failOnDataLoss to "
                "false to end there."
            )
    return {
        place: ends[place] if n == _LATEST else min(n, ends[place]) for place, n in wanted.items()
    }


def _wanted_start(
    options: KafkaInput, brokers: Cluster, places: list[TopicPartitionKey]
) -> dict[TopicPartitionKey, int]:
    by_time = options.starting_timestamp, options.starting_offsets_by_timestamp
    found, times = _wanted("starting", *by_time, options.starting_offsets, brokers, places)
    for place, time_ms in times.items():
        if found[place] == _LATEST and options.starting_offsets_by_timestamp_strategy == "error":
            raise QueryError(
                f"Topic {place[0]}, partition {place[1]}, has no message from the time "
                f"{time_ms} on. Set the source's startingOffsetsByTimestampStrategy to "
                "latest to begin such partitions at their end."
            )
    return found


def _wanted(
    side: str,
    time: int | datetime | None,
    own_times: Offsets | None,
    offsets: str | Offsets,
    brokers: Cluster,
    places: list[TopicPartitionKey],
) -> tuple[dict[TopicPartitionKey, int], dict[TopicPartitionKey, int]]:
    """The offsets, and the times that gave them, if any did."""
    if time is not None:
        time_ms = max(0, round(time.timestamp() * 1000)) if isinstance(time, datetime) else time
        times = dict.fromkeys(places, time_ms)
    elif own_times is not None:
        times = _for_every(places, own_times, f"{side}OffsetsByTimestamp")
    elif isinstance(offsets, str):
        return dict.fromkeys(places, _EARLIEST if offsets == "earliest" else _LATEST), {}
    else:
        return _for_every(places, offsets, f"{side}Offsets"), {}
    asked = {place: OffsetSpec.for_timestamp(ms) for place, ms in times.items()}
    return brokers.look_up(asked), times


def _for_every(
    places: list[TopicPartitionKey], given: Mapping[str, Mapping[int, int]], field: str
) -> dict[TopicPartitionKey, int]:
    found = {(topic, n): value for topic, each in given.items() for n, value in each.items()}
    if odd := min(found.keys() ^ set(places), default=None):
        problem = "is not read" if odd in found else "is missing"
        raise QueryError(
            f"The source's {field} must name exactly the partitions that are read, but "
            f"partition {odd[1]} of the topic {odd[0]} {problem}."
        )
    return found
