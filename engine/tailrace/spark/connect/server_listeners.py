"""The listeners of PySpark 3.5, which runs them on the server. Later clients run their own."""

import json
import threading
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

from tailrace.errors import UserCodeError
from tailrace.monitor.listener import log
from tailrace.spark.connect.protocol import Message, pb
from tailrace.spark.connect.session import ClientSession
from tailrace.spark.udfs.pickled import Pickled

from pyspark.sql.streaming import listener as events  # isort: skip

_KINDS = {
    pb.QUERY_PROGRESS_UNSPECIFIED: "Started",
    pb.QUERY_PROGRESS_EVENT: "Progress",
    pb.QUERY_IDLE_EVENT: "Idle",
    pb.QUERY_TERMINATED_EVENT: "Terminated",
}
_LISTENERS: WeakKeyDictionary[ClientSession, dict[str, Any]] = WeakKeyDictionary()


def add_listener(session: ClientSession, asked: Message) -> None:
    listener = Pickled.of(asked.python_listener_payload).fresh()
    listener._set_spark_session(session.own_client())
    if session not in _LISTENERS:
        given = _LISTENERS.setdefault(session, {}), session.queries.listen(with_starts=True)
        threading.Thread(target=_deliver, args=given, daemon=True).start()
    _LISTENERS[session][asked.id] = listener


def remove_listener(session: ClientSession, asked: Message) -> None:
    _LISTENERS.get(session, {}).pop(asked.id, None)


def _deliver(listeners: dict[str, Any], posted: Iterator[Message]) -> None:
    for each in posted:
        kind = _KINDS[each.event_type]
        for listener in list(listeners.values()):
            try:
                event = getattr(events, f"Query{kind}Event").fromJson(json.loads(each.event_json))
                getattr(listener, f"onQuery{kind}")(event)
            except Exception as error:
                log.warning("A listener failed. %s", UserCodeError.of(error))
