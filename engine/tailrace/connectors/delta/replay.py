"""Working out a version from a checkpoint and the commits after it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.checkpoint.records import Json
from tailrace.connectors.delta.actions import LOCAL_SCHEME, file_id, of_kind
from tailrace.connectors.delta.checkpoint_format import (
    UnreadableCheckpoint,
    as_column,
    read_checkpoint,
)
from tailrace.connectors.delta.folder import Commit, TableFolder, commit_key
from tailrace.connectors.delta.listing import Listing, last_checkpoint
from tailrace.errors import QueryError

Checkpointed = tuple[int, dict[str, pa.Array]]
"""A checkpoint's version and its actions by kind. Version -1 stands for the empty log."""


class VersionExpired(QueryError):
    is_about_records = False

    def __init__(self, folder: TableFolder, version: int, missing: int) -> None:
        super().__init__(
            f"[DELTA_TRUNCATED_TRANSACTION_LOG] Version {version} of {folder} cannot be read, "
            f"because {commit_key(missing)} has expired or was deleted. Use a newer version, or "
            "restore that file."
        )


def from_hint(folder: TableFolder, kinds: Sequence[str], most: int | None) -> Checkpointed | None:
    """The last checkpoint, if it can be found without a listing and is no newer than `most`."""
    if (found := last_checkpoint(folder)) and (most is None or found.version <= most):
        with suppress(UnreadableCheckpoint):
            return found.version, read_checkpoint(folder, found, kinds)
    return None


def newest_checkpoint(folder: TableFolder, kinds: Sequence[str], most: int) -> Checkpointed:
    """One that is damaged is passed over, if the commits before it are still there."""
    if hinted := from_hint(folder, kinds, most):
        return hinted
    listing, damage = Listing.of(folder), None
    for checkpoint in reversed([each for each in listing.checkpoints if each.version <= most]):
        try:
            return checkpoint.version, read_checkpoint(folder, checkpoint, kinds)
        except UnreadableCheckpoint as error:
            damage = damage or error
    if damage and 0 not in listing.commits:
        raise damage
    return -1, {kind: as_column(kind, []) for kind in kinds}


def commits_between(folder: TableFolder, after: int, last: int) -> Iterator[Commit]:
    for commit in folder.commits(range(after + 1, last + 1)):
        after = commit.version
        yield commit
    if after < last:
        raise VersionExpired(folder, last, after + 1)


def file_actions(folder: TableFolder, version: int, *kinds: str) -> list[pa.Array]:
    """A version's live files (`add`) or its tombstones (`remove`), for each kind asked for.

    They stay columns, because a table may have millions.
    """
    checkpointed, columns = newest_checkpoint(folder, kinds, version)
    newer: dict[str, tuple[str, Json]] = {}
    for commit in commits_between(folder, checkpointed, version):
        for kind in ("remove", "add"):
            newer |= {file_id(each): (kind, each) for each in of_kind(kind, commit.actions)}
    replaced = pa.array(list(newer), pa.string())
    return [
        pa.concat_arrays(
            [
                columns[kind].filter(pc.invert(pc.is_in(_file_ids(columns[kind]), replaced))),
                as_column(kind, [each for its, each in newer.values() if its == kind]),
            ]
        )
        for kind in kinds
    ]


def _file_ids(files: pa.Array) -> pa.Array:
    """As `file_id`."""
    paths = pc.replace_substring_regex(files.field("path"), LOCAL_SCHEME, "/")
    place, offset = (
        pc.struct_field(files, ["deletionVector", name]).cast(pa.string())
        for name in ("pathOrInlineDv", "offset")
    )
    return pc.binary_join_element_wise(paths, place, offset, " ", null_handling="skip")
