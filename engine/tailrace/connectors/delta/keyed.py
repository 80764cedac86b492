"""A table with a primary key, as a stream of upserts and deletes.

It needs no change data feed. Without one, a rewritten file's rows are all deleted and added again,
which comes to the same.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.checkpoint.records import Json
from tailrace.connectors.delta.pieces import CHANGE_TYPE, read_pieces
from tailrace.connectors.delta.scan import FileScan
from tailrace.datatypes.changes import DELETED

_OLD_ROWS = pa.array(["delete", "update_preimage"])


def deletes_first(pieces: Sequence[Json]) -> list[Json]:
    """One version's changes, so that a key ends with its new row. A file of changes has both kinds,
    so it is read twice."""
    return [
        piece | {"deletes": deletes}
        for deletes, change in ((True, "delete"), (False, "insert"))
        for piece in pieces
        if piece.get("change", change) == change
    ]


def with_deleted_flag(scan: FileScan, pieces: Sequence[Json]) -> Iterator[pa.Table]:
    """The rows, with DELETED as one more column."""
    fields = scan.request.fields
    wanted = fields if CHANGE_TYPE in fields else (*fields, CHANGE_TYPE)
    typed = replace(scan, request=replace(scan.request, fields=wanted))
    for deletes, run in groupby(pieces, lambda piece: piece.get("deletes")):
        for rows in read_pieces(typed, list(run)):
            is_old = pc.is_in(rows[CHANGE_TYPE.name], _OLD_ROWS)
            rows = rows.select(range(len(fields))).append_column(DELETED.name, is_old)
            if deletes is not None and not pc.all(keep := pc.equal(is_old, deletes)).as_py():
                rows = rows.filter(keep)
            yield rows
