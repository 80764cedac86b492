"""Infers the schemas that a manifest leaves out. The checkpoint keeps those of sources."""

from collections.abc import Mapping
from typing import TypeVar

from tailrace.checkpoint.restore import read_recovery_point
from tailrace.connectors.registry import source_connector, table_connector
from tailrace.errors import QueryError
from tailrace.spec.inputs import Input, Source
from tailrace.spec.manifest import Spec
from tailrace.storage import Storage

AnyInput = TypeVar("AnyInput", bound=Input)


def with_schemas(spec: Spec, storage: Storage) -> Spec:
    saved: Mapping[str, str] = {}
    if given := spec.checkpoint:
        metadata = read_recovery_point(storage, given.location, given.from_savepoint).required
        saved = metadata.schemas if metadata else {}
    return spec.model_copy(
        update={
            "sources": [with_schema(each, storage, saved.get(each.name)) for each in spec.sources],
            "tables": [with_schema(each, storage) for each in spec.tables],
        }
    )


def with_schema(entry: AnyInput, storage: Storage, saved: str | None = None) -> AnyInput:
    if not entry.finds_schema:
        return entry
    is_source = isinstance(entry, Source)
    if entry.options.is_table_format:
        saved = None  # As in Spark, a restart takes the columns that the table has then.
    find = (source_connector if is_source else table_connector)(entry.kind).find_schema
    try:
        if find is None and entry.format_name not in ("text", "binary"):
            raise QueryError(f"format {entry.format} needs a schema, such as 'id INT'.")
        return (
            entry.model_copy(update={"columns": saved or find(entry, storage)}) if find else entry
        )
    except QueryError as error:
        raise type(error)(f"{'Source' if is_source else 'Table'} {entry.name}: {error}") from None
