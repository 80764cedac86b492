"""Starting actors and calling them, with Ray's failures in Tailrace's terms."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

import ray
from ray.exceptions import OutOfDiskError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tailrace import temporary
from tailrace.errors import ExecutorLost, QueryError, internal_error
from tailrace.runtime import cluster

T = TypeVar("T")
_LOOK_EVERY_S = 0.1


def spawn(kind: type, *args: Any, node: str, **options: Any) -> Any:
    """Ray restarts and retries nothing: the driver recovers, from the checkpoint."""
    cluster.require_folder()
    return ray.remote(**_placed_on(node), **options)(kind).remote(*args)


def on_node(node: str, function: Callable[..., T], *args: Any) -> Future[T]:
    """Calls a quick function on that node, outside any actor."""
    if node != ray.get_runtime_context().get_node_id():
        task: Any = ray.remote(max_retries=0, **_placed_on(node))(function)
        return future(task.remote(*args), ExecutorLost())
    done: Future[T] = Future()
    done.set_result(function(*args))
    return done


def is_alive(node: str) -> bool:
    return any(each["NodeID"] == node for each in cluster.live_nodes())


def _placed_on(node: str) -> dict[str, Any]:
    return {
        "num_cpus": 0,
        # Ray ignores soft affinity for an actor that reserves no resources.
        "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False),
        # Task events would pile up in the head's memory, and nothing reads them.
        "enable_task_events": False,
    }


def result(reference: Any, lost: QueryError, timeout_s: float | None = None) -> Any:
    """The call's value or its own error. Raises `lost` if the actor died or kept silent."""
    with _translating(lost):
        return ray.get(reference, timeout=timeout_s)


def gather(references: list[Any], on_wait: Callable[[], None], *, fails_fast: bool) -> list[Any]:
    """The calls' values, in order. Calls that wait for each other must fail fast: after one's
    failure, the others would never end."""
    values, pending = dict[Any, Any](), references
    while pending:
        done, pending = ray.wait(pending, num_returns=len(pending), timeout=_LOOK_EVERY_S)
        if fails_fast:
            values.update(zip(done, result(done, ExecutorLost()), strict=True))
        if pending:
            on_wait()
    if fails_fast:
        return [values[reference] for reference in references]
    return list(result(references, ExecutorLost()))


def future(reference: Any, lost: QueryError) -> Future[Any]:
    """Like `result`, but without waiting."""
    translated: Future[Any] = Future()

    def settle(answer: Future[Any]) -> None:
        try:
            with _translating(lost):
                translated.set_result(answer.result())
        except Exception as error:
            translated.set_exception(error)

    reference.future().add_done_callback(settle)
    return translated


@contextmanager
def _translating(lost: QueryError) -> Iterator[None]:
    try:
        yield
    except RayTaskError as error:
        if isinstance(error.cause, OutOfDiskError):
            raise temporary.folder_error("the disk is full") from None
        if isinstance(error.cause, RayError):
            raise lost from None
        if isinstance(error.cause, QueryError):
            raise error.cause from None
        failure = internal_error(error.cause)
        failure.add_note(str(error))
        raise failure from None
    except OutOfDiskError:
        raise temporary.folder_error("the disk is full") from None
    except RayError:
        raise lost from None
