"""Which rows a change has matched, updated and deleted, and the counts that it reports."""

from dataclasses import dataclass, field

import pyarrow as pa

from tailrace.connectors.mutable.positions import Numbers, RowSet, RowSets
from tailrace.connectors.mutable.protocol import DataFile, Operation, RowKind
from tailrace.dataflow.splits import parts_of
from tailrace.datatypes import Field
from tailrace.spark.connect.bounded import ExecutionError
from tailrace.spark.connect.frames import Rows


@dataclass
class Tally:
    matched: RowSets = field(default_factory=RowSets)
    updated: RowSets = field(default_factory=RowSets)
    deleted: RowSets = field(default_factory=RowSets)
    inserted: int = 0

    def add(self, outcomes: Rows, *, matches_once: bool) -> None:
        for rows in filter(len, parts_of(outcomes.table.select([0, 1]))):
            positions, kinds = positions_in(rows), rows[1].to_numpy()
            if matches_once and not self.matched.add(positions[kinds != RowKind.INSERT]):
                raise ExecutionError(
                    "[DELTA_MULTIPLE_SOURCE_ROW_MATCHING_TARGET_ROW_IN_MERGE] Several rows of the "
                    "source match one row of the table, so the MERGE has no clear result. Nothing "
                    "was changed. Keep one source row for each key, as dropDuplicates does."
                )
            self.updated.add(positions[kinds == RowKind.UPDATE_POSTIMAGE])
            self.deleted.add(positions[kinds == RowKind.DELETE])
            self.inserted += int((kinds == RowKind.INSERT).sum())

    def delete_all(self, index: int, file: DataFile, any_field: Field) -> None:
        count = file.row_count
        self.deleted[index] = RowSet.first(
            sum(map(len, file.read([any_field]))) if count is None else count
        )

    def metrics(self, operation: Operation) -> dict[str, int]:
        updated, deleted = self.updated.row_count, self.deleted.row_count
        if operation == "MERGE":
            counts = {"Updated": updated, "Deleted": deleted, "Inserted": self.inserted}
            return {f"numTargetRows{what}": count for what, count in counts.items()}
        return {"numUpdatedRows": updated} if operation == "UPDATE" else {"numDeletedRows": deleted}

    def result(self, operation: Operation) -> dict[str, int]:
        counts = {
            "num_updated_rows": self.updated.row_count,
            "num_deleted_rows": self.deleted.row_count,
            "num_inserted_rows": self.inserted,
        }
        total = {"num_affected_rows": sum(counts.values())}
        return total | counts if operation == "MERGE" else total


def positions_in(rows: pa.Table) -> Numbers:
    positions: Numbers = rows[0].fill_null(-1).to_numpy()
    return positions
