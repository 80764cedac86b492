"""Places in the sources' past, from which a rebuild can start if it needs nothing older."""

from contextlib import suppress
from itertools import pairwise

from tailrace.checkpoint.cleanup import discard
from tailrace.checkpoint.records import Waypoint, decode, encode
from tailrace.storage import Store

FOLDER = "waypoints"
_PER_DOUBLING = 4
"""So many are kept for each doubling of their age. A rebuild reads up to a half too much."""


def write_waypoint(store: Store, time_ms: int, waypoint: Waypoint) -> None:
    store.put(f"{FOLDER}/{max(0, time_ms):016}", encode(waypoint))


def read_waypoints(store: Store) -> list[Waypoint]:
    """The newest first. A running query may remove some meanwhile."""
    found = []
    for key in sorted((entry.key for entry in store.entries(FOLDER)), reverse=True):
        with suppress(FileNotFoundError):
            found.append(decode(store.get(key), Waypoint, f"{store.url}/{key}"))
    return found


def thin_waypoints(store: Store) -> None:
    """One goes if the two around it are close enough for its age."""
    times = {int(entry.key.rpartition("/")[2]): entry.key for entry in store.entries(FOLDER)}
    ordered, unneeded = sorted(times), []
    kept = ordered[0] if ordered else 0
    for time_ms, following in pairwise(ordered[1:]):
        if (following - kept) * _PER_DOUBLING <= 2 * (ordered[-1] - following):
            unneeded.append(times[time_ms])
        else:
            kept = time_ms
    discard(store, unneeded)
