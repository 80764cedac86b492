"""What a source and a static table share: their folder, and their columns."""

from collections.abc import Sequence

from tailrace.connectors.delta.columns import columns_of
from tailrace.connectors.delta.folder import TableFolder
from tailrace.connectors.delta.pieces import CHANGE_COLUMNS
from tailrace.connectors.delta.pinning import pinned_or_newest
from tailrace.connectors.delta.snapshot import Snapshot
from tailrace.connectors.delta.versions import instant_ms, travel
from tailrace.datatypes import Field, Type
from tailrace.datatypes.ddl import as_ddl
from tailrace.errors import Refused, suggest
from tailrace.spec.connectors.delta_inputs import DeltaInput, DeltaTable
from tailrace.spec.inputs import Input
from tailrace.storage import Storage


def chosen_snapshot(options: DeltaInput, storage: Storage) -> Snapshot:
    """The newest, unless the options ask for another."""
    newest = pinned_or_newest(TableFolder.at(options.path, storage))
    if not isinstance(options, DeltaTable):
        return newest
    time = options.timestamp_as_of
    return travel(newest, options.version_as_of, instant_ms(time) if time else None)


def offered_columns(snapshot: Snapshot, options: DeltaInput) -> tuple[Field, ...]:
    return columns_of(snapshot) + (CHANGE_COLUMNS if options.read_change_feed else ())


def find_schema(spec: Input, storage: Storage) -> str:
    options = spec.options_as(DeltaInput)
    snapshot = chosen_snapshot(options, storage)
    if not columns_of(snapshot):
        raise Refused(f"The Delta table at {snapshot.folder.url} has no columns yet.")
    return as_ddl(offered_columns(snapshot, options))


def require_columns(snapshot: Snapshot, options: DeltaInput, wanted: Sequence[Field]) -> None:
    offered = {field.name.lower(): field for field in offered_columns(snapshot, options)}
    for field in wanted:
        if not (found := offered.get(field.name.lower())):
            problem = f"has no column {field.name}.{suggest(field.name, offered)}"
        elif not _is_part(field.type, found.type):
            problem = f"has {found.name} as {found.type}, not {field.type}."
        else:
            continue
        raise Refused(
            f"The Delta table at {snapshot.folder.url} {problem} If it has been altered, start "
            "the query again. Otherwise correct the schema, or leave it out."
        )


def _is_part(wanted: Type, whole: Type) -> bool:
    """Whether it is the same type, perhaps with fewer struct fields."""
    if wanted.kind != whole.kind or not wanted.is_nested:
        return wanted == whole
    parts = {field.name.lower(): field.type for field in whole.fields}
    names = ((field.name.lower(), field.type) for field in wanted.fields)
    return all(name in parts and _is_part(kind, parts[name]) for name, kind in names)
