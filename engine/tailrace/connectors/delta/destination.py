"""The layout that a sink needs its table to have, and whether it can."""

from tailrace import datatypes as dt
from tailrace.connectors.delta import columns, properties, schema
from tailrace.connectors.delta.creation import require_empty
from tailrace.connectors.delta.fitting import RowFitter
from tailrace.connectors.delta.folder import TableFolder
from tailrace.connectors.delta.layout import TableLayout, naming
from tailrace.connectors.delta.snapshot import Snapshot
from tailrace.connectors.mutable.upserts import require_key
from tailrace.connectors.protocols.expressions import CompileExpression
from tailrace.connectors.protocols.sinks import Destination
from tailrace.errors import Refused
from tailrace.spec.connectors.delta import REARRANGE, DeltaSink


def options_of(destination: Destination) -> DeltaSink:
    return destination.spec.options_as(DeltaSink)


def folder_of(destination: Destination) -> TableFolder:
    return TableFolder.at(options_of(destination).path, destination.storage)


def sql_of(destination: Destination) -> CompileExpression:
    assert destination.compile_expression
    return destination.compile_expression


def key_of(destination: Destination) -> list[str]:
    """The columns by which rows replace others."""
    if replaces_all(destination):
        return []
    return list(destination.key or options_of(destination).key)


def replaces_all(destination: Destination) -> bool:
    return destination.output_mode in ("complete", REARRANGE)


def layout_for(destination: Destination, snapshot: Snapshot | None) -> TableLayout:
    """Refuses a table that cannot take the destination's rows."""
    folder, options = folder_of(destination), options_of(destination)
    require_key(key := key_of(destination), destination.columns)
    if not snapshot:
        require_empty(folder)
    with naming(folder):
        layout = _wanted(destination, snapshot)
        layout.require_fit(destination.columns, options.partition_by)
        if key:
            layout.require_plain_types()
        if layout.is_append_only and (key or (destination.output_mode == "complete" and snapshot)):
            raise Refused(
                "only allows appends [DELTA_CANNOT_MODIFY_APPEND_ONLY]. To replace rows, set its "
                "property delta.appendOnly to false."
            )
        fit = RowFitter(folder.url, layout, sql_of(destination))
        fit(dt.arrow_schema(destination.columns).empty_table())
    return layout


def _wanted(destination: Destination, snapshot: Snapshot | None) -> TableLayout:
    options, given = options_of(destination), dt.struct_of(destination.columns)
    if not snapshot:
        settings = properties.checked(options.properties)
        return TableLayout.new(schema.new_type(given), options.partition_by, settings)
    (layout := TableLayout.of(snapshot)).require_features()
    if options.overwrite_schema and replaces_all(destination):
        same_partitions = options.partition_by == layout.partition_by
        if not (same_partitions and given.fields == columns.columns_of(snapshot)):
            return layout.changed(schema.new_type(given), options.partition_by)
    return layout.evolved(destination.columns) if options.merge_schema else layout
