"""The columns that a store's rows are keyed by."""

from collections.abc import Sequence

import pyarrow as pa

from tailrace.connectors.columns import find_name
from tailrace.connectors.protocols.sinks import Destination
from tailrace.errors import BadInput, Refused, suggest


def key_of(destination: Destination, declared: Sequence[str], place: str) -> list[str]:
    """The key that the options or the table declare, as the query spells it. In the output mode
    `changes` it must be the query's own key, which is also the default."""
    names, key = [column.name for column in destination.columns], []
    for wanted in declared:
        if not (name := find_name(wanted, names)):
            raise Refused(
                f"The key of {place} has the column {wanted}, which the query does not give."
                f"{suggest(wanted, names)}"
            )
        key.append(name)
    if destination.output_mode != "changes":
        return key
    if key and set(key) != set(destination.key):
        raise Refused(
            f"The key of {place} is ({', '.join(key)}), but the query's changes are by "
            f"({', '.join(destination.key)}). Rows would be lost or left behind. Use one key."
        )
    return key or list(destination.key)


def require_whole_keys(rows: pa.Table, key: Sequence[str], place: str) -> None:
    """For a store that has no null in a key."""
    for name in key:
        if rows[name].null_count:
            raise BadInput(
                f"A row has a null in {name}, which is in the key of {place}. Filter such rows "
                "out, or give them a value with coalesce.",
                detail="",
            )
