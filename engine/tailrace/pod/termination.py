"""How a pod's program ended, left where the kubelet copies it into the pod's status."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tailrace.errors import Fenced, QueryError, Refused, internal_error
from tailrace.spec.pod_api import ENDING_PATH, Ending
from tailrace.spec.status import LastBatch, Outcome

_OUTCOMES: dict[type, Outcome] = {Fenced: "Fenced", Refused: "Refused"}
_MOST_BYTES = 4096  # The kubelet would cut a longer one, and so break its JSON.


@contextmanager
def ending_on_failure(last_batch: Callable[[], LastBatch | None] = lambda: None) -> Iterator[None]:
    try:
        yield
    except QueryError as error:
        leave_ending(_OUTCOMES.get(type(error), "Failed"), error.public, last_batch())
        raise
    except Exception as error:
        leave_ending("Failed", internal_error(error).public, last_batch())
        raise


def leave_ending(outcome: Outcome, message: str = "", last_batch: LastBatch | None = None) -> None:
    while True:
        ending = Ending(outcome=outcome, message=message, last_batch=last_batch)
        if len(data := ending.model_dump_json().encode()) <= _MOST_BYTES:
            Path(ENDING_PATH).write_bytes(data)
            return
        # The cause comes first in a message, and the advice last.
        kept = len(message) // 3
        message = f"{message[:kept]} ... {message[-kept:]}"
