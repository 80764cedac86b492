"""A query that came from Spark keeps its checkpoint in a folder inside Spark's."""

from tailrace.checkpoint.log import COMMITS, OFFSETS, numbers_in
from tailrace.errors import Refused
from tailrace.storage import Store

FOLDER = "_tailrace_checkpoint"
MARKER = f"{FOLDER}/migrated"
"""Written last. It holds the number of Spark's last batch."""


def is_sparks(store: Store) -> bool:
    try:
        return store.get("metadata").startswith(b'{"id"')
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return False


def last_spark_batch(store: Store) -> int | None:
    """None unless the checkpoint has been migrated. Refuses one that Spark has used since."""
    if not store.stat(MARKER):
        return None
    batch = int(store.get(MARKER))
    if max([0, *numbers_in(store, OFFSETS), *numbers_in(store, COMMITS)]) > batch:
        raise Refused(
            f"Spark has run on {store.url} since it was migrated, so going on would repeat rows. "
            f"Stop Spark's query, remove the folder {FOLDER} there, and migrate again."
        )
    return batch
