"""Runs independent requests concurrently, on stores where each has a high fixed cost."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from operator import call
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")

MOST_AT_ONCE = 16


def map_concurrently(
    action: Callable[[T], U], items: Iterable[T], *, is_remote: bool, most: int = MOST_AT_ONCE
) -> list[U]:
    """On a local disk they run in order, on this thread. All have ended when this returns."""
    if len(items := list(items)) < 2 or not is_remote:
        return list(map(action, items))
    with ThreadPoolExecutor(most, "tailrace-request") as threads:
        return list(threads.map(action, items))


def run_concurrently(*actions: Callable[[], Any], is_remote: bool) -> list[Any]:
    return map_concurrently(call, actions, is_remote=is_remote)
