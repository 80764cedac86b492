"""Seeds for what is not deterministic.

A CTE or a DataFrame is planned again for each use. It is given the same seeds each time, so all of
its uses agree.
"""

import random
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
_BITS = 63
_SECRET = secrets.token_bytes(32)
_SEEDS: ContextVar[Iterator[int] | None] = ContextVar("seeds", default=None)


def next_seed() -> int:
    seeds = _SEEDS.get()
    return next(seeds) if seeds else secrets.randbits(_BITS)


@contextmanager
def seeds_of(identity: Callable[[], bytes]) -> Iterator[None]:
    """Within a process, one identity gives the same seeds. It is computed only if one is needed."""

    def seeds() -> Iterator[int]:
        chance = random.Random(_SECRET + identity())
        while True:
            yield chance.getrandbits(_BITS)

    token = _SEEDS.set(seeds())
    try:
        yield
    finally:
        _SEEDS.reset(token)


def repeatable(plan: Callable[[], T]) -> Callable[[], T]:
    """The function, with the same seeds at each call."""
    identity = next_seed().to_bytes(8)

    def again() -> T:
        with seeds_of(lambda: identity):
            return plan()

    return again
