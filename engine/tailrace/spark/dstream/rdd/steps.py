"""The functions that executors apply to an RDD's partition."""

import heapq
import os
import shlex
import subprocess
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from functools import reduce
from itertools import chain, islice, product
from typing import Any

from pyspark.resultiterable import ResultIterable

Function = Callable[..., Any]
Items = Iterable[Any]
Parts = Iterable[tuple[int, Items]]
_ABSENT = object()


def _apply(builtin: Function, function: Function, items: Items) -> Items:
    """`map` and `filter` are quick, but end silently if the function raises StopIteration."""
    finished = []

    def mark_end() -> Items:
        finished.append(True)
        yield from ()

    def require_end() -> Items:
        if not finished:
            name = getattr(function, "__qualname__", "A function")
            raise RuntimeError(f"{name} raised StopIteration")
        yield from ()

    return chain(builtin(function, chain(items, mark_end())), require_end())


def whole(function: Function, index: int, items: Items) -> Any:
    return function(items)


def mapped(function: Function, index: int, items: Items) -> Items:
    return _apply(map, function, items)


def flat_mapped(function: Function, index: int, items: Items) -> Items:
    return chain.from_iterable(_apply(map, function, items))


def filtered(function: Function, index: int, items: Items) -> Items:
    return _apply(filter, function, items)


def values_mapped(function: Function, index: int, pairs: Items) -> Items:
    return ((pair[0], function(pair[1])) for pair in pairs)


def values_flat_mapped(function: Function, index: int, pairs: Items) -> Items:
    return ((pair[0], value) for pair in pairs for value in function(pair[1]))


def keyed(function: Function, index: int, items: Items) -> Items:
    return ((function(item), item) for item in items)


def tagged(value: Any, index: int, items: Items) -> Items:
    return ((item, value) for item in items)


def single(function: Function, index: int, items: Items) -> Items:
    return [function(items)]


def reduced_by_key(function: Function, index: int, pairs: Items) -> Items:
    found: dict[Any, Any] = {}
    get, absent = found.get, _ABSENT
    for key, value in pairs:
        before = get(key, absent)
        found[key] = value if before is absent else function(before, value)
    yield from found.items()


def combined_by_key(create: Function, merge: Function, index: int, pairs: Items) -> Items:
    found: dict[Any, Any] = {}
    for key, value in pairs:
        found[key] = merge(found[key], value) if key in found else create(value)
    yield from found.items()


def onto_copy(zero: Any, function: Function, value: Any) -> Any:
    return function(deepcopy(zero), value)


def grouped_by_key(index: int, pairs: Items) -> Items:
    found = defaultdict(list)
    for key, value in pairs:
        found[key].append(value)
    return found.items()


def cogrouped(index: int, *sides: Items) -> Items:
    """Each side has pairs of a key and some of its values."""
    found: dict[Any, list[list[Any]]] = defaultdict(lambda: [[] for _ in sides])
    for side, pairs in enumerate(sides):
        for key, values in pairs:
            found[key][side] += values
    return found.items()


def as_iterables(sides: list[list[Any]]) -> Any:
    return tuple(map(ResultIterable, sides)) if len(sides) > 1 else ResultIterable(sides[0])


def joined(keeps_left: bool, keeps_right: bool, sides: list[list[Any]]) -> Items:
    left, right = sides
    return product(left or ([None] if keeps_right else []), right or ([None] if keeps_left else []))


def bucketed(count: int, function: Function, index: int, pairs: Items) -> Items:
    buckets = defaultdict(list)
    for key, value in pairs:
        buckets[function(key) % count].append((key, value))
    return buckets.items()


def dealt(count: int, index: int, items: Items) -> Items:
    held = list(items)
    return (((index + n) % count, held[n::count]) for n in range(min(count, len(held))))


def sent_to(targets: Callable[[int], Iterable[int]], index: int, items: Items) -> Items:
    held = list(items)
    return ((target, held) for target in targets(index))


def sorted_by_key(key: Function, ascending: bool, index: int, pairs: Items) -> Items:
    return sorted(pairs, key=lambda pair: key(pair[0]), reverse=not ascending)


def piped(command: str, env: dict[str, str], checks: bool, index: int, items: Items) -> Items:
    lines = "".join(str(item).rstrip("\n") + "\n" for item in items).encode()
    done = subprocess.run(
        shlex.split(command),
        input=lines,
        stdout=subprocess.PIPE,
        env={"PATH": os.environ.get("PATH", os.defpath)} | env,
        check=checks,
    )
    return done.stdout.decode().removesuffix("\n").split("\n") if done.stdout else []


def reduced(function: Function, index: int, items: Iterator[Any]) -> Items:
    for first in islice(items, 1):
        yield reduce(function, items, first)


def folded(zero: Any, function: Function, index: int, items: Items) -> Items:
    yield reduce(function, items, deepcopy(zero))


def length(items: Items) -> int:
    return sum(1 for _ in items)


def tally(items: Items) -> dict[Any, int]:
    return Counter(iter(items))


def extremes(count: int, key: Function | None, largest: bool, items: Items) -> Items:
    return (heapq.nlargest if largest else heapq.nsmallest)(count, items, key=key)


def identity(value: Any) -> Any:
    return value


def first_of(one: Any, other: Any) -> Any:
    return one


def collected(most: int | None, parts: Parts) -> dict[int, list[Any]]:
    """Collects items by partition, stopping after `most` on this executor."""
    found = {}
    for index, items in parts:
        found[index] = list(islice(items, most))
        if most is not None and (most := most - len(found[index])) <= 0:
            break
    return found
