"""The parts of kafka-python that are used.

Its name is `kafka`. A job's folder comes first on the path, and may have a module of that name.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

__all__ = [
    "AbstractTokenProvider",
    "DefaultRecordBatchBuilder",
    "EndTxnHandler",
    "FetchRequest",
    "Future",
    "KafkaConnectionManager",
    "MetadataRequest",
    "NetworkSelector",
    "ProduceRequest",
    "TopicPartition",
    "TransactionManager",
    "errors",
]


def _loaded() -> list[str]:
    return [name for name in list(sys.modules) if name.partition(".")[0] == "kafka"]


@contextmanager
def _unshadowed() -> Iterator[None]:
    home = next((each for each in sys.path if Path(each, "kafka/net/manager.py").is_file()), None)
    found = find_spec("kafka")
    if home is None or not found or found.origin == str(Path(home, "kafka/__init__.py")):
        yield
        return
    others = {name: sys.modules.pop(name) for name in _loaded()}
    sys.path.insert(0, home)
    try:
        yield
    finally:
        sys.path.remove(home)
        for name in _loaded():
            if not name.startswith("kafka.protocol."):  # These import each other late.
                del sys.modules[name]
        sys.modules.update(others)


with _unshadowed():
    from kafka import errors
    from kafka.future import Future
    from kafka.net import KafkaConnectionManager, NetworkSelector
    from kafka.net.sasl.oauth import AbstractTokenProvider
    from kafka.producer.transaction_manager import EndTxnHandler, TransactionManager
    from kafka.protocol.consumer import FetchRequest
    from kafka.protocol.metadata import MetadataRequest
    from kafka.protocol.producer import ProduceRequest
    from kafka.record.default_records import DefaultRecordBatchBuilder
    from kafka.structs import TopicPartition

# They log each routine failure as an error, and at the lowest level a login's bytes.
for _name in ("kafka.net", "kafka.cluster", "kafka.protocol.parser", TransactionManager.__module__):
    logging.getLogger(_name).setLevel(logging.CRITICAL)
