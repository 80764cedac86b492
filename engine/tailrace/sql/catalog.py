"""The manifest's sources and tables, as SQL sees them."""

from dataclasses import dataclass, replace
from functools import cached_property

from tailrace import datatypes as dt
from tailrace.connectors.protocols.sources import SourceConnector
from tailrace.connectors.protocols.tables import TableConnector
from tailrace.connectors.registry import source_connector
from tailrace.datatypes import Field
from tailrace.datatypes.ddl import parse_schema
from tailrace.errors import QueryError, suggest
from tailrace.expressions.functions.json import require_json_type
from tailrace.expressions.tree import Column, Spelling
from tailrace.formats import datetimes
from tailrace.formats.decoding import Request
from tailrace.formats.json.exact import CORRUPT_RECORD
from tailrace.formats.xml.records import require_readable
from tailrace.planner.logical import nodes
from tailrace.planner.logical.nodes import NamedExpr
from tailrace.spec import inputs
from tailrace.spec.connectors.formats import TYPED_FORMATS
from tailrace.spec.durations import duration_us
from tailrace.sql.computed_columns import dependency_order
from tailrace.sql.planner import Planner
from tailrace.sql.primary_keys import with_primary_key
from tailrace.sql.resolver import UserFunctions
from tailrace.sql.scope import Relation, ScopeColumn, Visibility
from tailrace.sql.syntax import SqlText


@dataclass(frozen=True)
class DeclaredInput:
    spec: inputs.Source | inputs.Table
    field: str
    """Where it is in the manifest."""
    table: str
    """Its name in statements."""
    order_is_known: bool
    functions: UserFunctions | None = None
    extra: tuple[Field, ...] = ()
    """Hidden columns that the reader fills in if they are requested."""
    supplied: SourceConnector | TableConnector | None = None
    """The connector, if the job made it. Its rows are typed, so no format applies."""

    @cached_property
    def _source(self) -> SourceConnector | None:
        if isinstance(self.supplied, SourceConnector):
            return self.supplied
        return source_connector(self.spec.kind) if isinstance(self.spec, inputs.Source) else None

    @cached_property
    def schema(self) -> tuple[Field, ...]:
        if self._source and self._source.columns:
            return self._source.columns
        try:
            columns, is_typed = self.spec.columns, self.spec.format_name in TYPED_FORMATS
            fields = parse_schema(columns, computed=is_typed) if columns else _plain(self.spec)
            if self.spec.options.formats and not self.supplied:
                _require_readable(fields, self.spec.format_name, bool(self.spec.files))
        except QueryError as error:
            raise QueryError(f"{self.field}.schema: {error}") from None
        return fields

    @cached_property
    def metadata(self) -> tuple[Field, ...]:
        """Columns that the connector supplies, unless the schema has taken their names."""
        offered = self._source.metadata if self._source else ()
        taken = {field.name.lower() for field in self.schema}
        every = dict.fromkeys((*self.extra, *offered))  # Both may have `__deleted`.
        return tuple(field for field in every if field.name.lower() not in taken)

    @property
    def prunes_fields(self) -> bool:
        """Whether its structs can be read in part. Where a bad field would set its record aside
        or fill `_corrupt_record`, all fields count."""
        has_files = self.spec.files or self.spec.options.is_table_format
        if self.supplied or not has_files or not any(f.type.is_nested for f in self.schema):
            return False
        shows_bad = any(field.name == CORRUPT_RECORD for field in self.schema)
        keeps_bad = self.spec.on_bad_record == "permissive" and not shows_bad
        return self.spec.format_name == "parquet" or (self.spec.format_name == "json" and keeps_bad)

    def request(self, positions: list[int]) -> Request:
        patterns = {}
        for name, kind in (("timestamp_format", dt.TIMESTAMP), ("date_format", dt.DATE)):
            try:
                patterns[name] = datetimes.readers_pattern(getattr(self.spec, name), kind)
            except QueryError as error:
                raise QueryError(f"{self.field}.{name.replace('_f', 'F')}: {error}") from None
        decoded = self.schema + tuple(f for f in self.metadata if f in self.extra)
        fields = tuple(decoded[n] for n in positions if n < len(decoded))
        return Request.of(self.spec, fields, schema=self.schema, **patterns)

    def relation(self) -> Relation:
        keeping_bytes = ["parquet", "orc", *["text"] * (self.spec.on_bad_record == "permissive")]
        columns = [
            Column(
                type=f.type,
                name=f.name,
                spelling=Spelling.of_column(self.spec.name, f.name),
                escapes=self.spec.format_name in keeping_bytes,
            )
            for f in self.schema + self.metadata
        ]
        stream = isinstance(self.spec, inputs.Source)
        entries = (
            ScopeColumn(
                column, visibility=Visibility.SHOWN if n < len(self.schema) else Visibility.BY_NAME
            )
            for n, column in enumerate(columns)
        )
        relation = Relation(
            nodes.Scan(table=self.table, stream=stream, fields=dict(enumerate(columns))),
            tuple(entries),
        )
        if isinstance(self.spec, inputs.Source):
            field = f"{self.field}.computed"
            texts = {n: SqlText(f"{field}.{n}", sql) for n, sql in self.spec.computed.items()}
            trees = {n: text.expression() for n, text in texts.items()}
            given = [column.name for column in columns]
            for name in dependency_order(trees, given, field, order_is_known=self.order_is_known):
                resolver = Planner(texts[name], {}, functions=self.functions or {}).resolver(
                    relation
                )
                value = resolver.per_row(trees[name], "a computed column")
                relation = _with_column(relation, NamedExpr.named(value, name))
            if watermark := self.spec.watermark:
                place = f"{self.field}.watermark.column"
                relation = watermarked(relation, self.spec.name, watermark, place)
            if key := self.spec.primary_key:
                relation = with_primary_key(relation, key, f"{self.field}.primaryKey")
            if duplicates := self.spec.drop_duplicates:
                delay_us = duration_us(watermark.delay) if watermark else None
                place = f"{self.field}.dropDuplicates"
                relation = deduplicated(relation, duplicates, delay_us, place)
        return relation


def deduplicated(
    relation: Relation, settings: inputs.DropDuplicates, delay_us: int | None, place: str
) -> Relation:
    named = (_column(relation, name, f"{place}.columns") for name in settings.columns)
    keys, within = tuple(dict.fromkeys(named)) or tuple(relation.shown()), None
    if unfit := next((key for key in keys if key.type.contains("map")), None):
        raise QueryError(f"{place}: {unfit.name} has a map, which cannot be a key. Leave it out.")
    if unfit := next((key for key in keys if key.type.contains(*dt.OPAQUE)), None):
        raise QueryError(f"{place}: {unfit.name} is {unfit.type}, which cannot be a key.")
    if settings.within_watermark:
        time = next((column for column in relation.shown() if column.event_time), None)
        if time is None or delay_us is None:
            raise QueryError(f"{place}: needs a column with a watermark. Add one.")
        within = nodes.WithinWatermark(time, delay_us)
    node = nodes.Deduplicate(children=(relation.node,), keys=keys, within=within, place=place)
    return replace(relation, node=node)


def watermarked(relation: Relation, name: str, settings: inputs.Watermark, place: str) -> Relation:
    if (found := _column(relation, settings.column, place)).type != dt.TIMESTAMP:
        raise QueryError(
            f"{place}: {settings.column} is {found.type}, not a TIMESTAMP. Declare it as one, or "
            f"name a column computed as timestamp_millis({settings.column})."
        )
    time = replace(Column.holding(found, found.name), event_time=True)
    relation = _with_column(relation, NamedExpr(time, found))
    node = nodes.Watermark(children=(relation.node,), name=name, settings=settings, time=time)
    return replace(relation, node=node)


def _plain(spec: inputs.Input) -> tuple[Field, ...]:
    return (Field("value", dt.BINARY if spec.format == "binary" else dt.STRING),)


def _column(relation: Relation, name: str, place: str) -> Column:
    if (found := relation.find([name])) is None:
        known = [entry.column.name for entry in relation.entries]
        raise QueryError(f"{place}: there is no column {name}.{suggest(name, known)}")
    return found[0]


def _with_column(relation: Relation, item: NamedExpr) -> Relation:
    """Add a column, or put it in place of the one with its name."""
    names = [entry.column.name.lower() for entry in relation.entries]
    at = names.index(item.column.name.lower()) if item.column.name.lower() in names else len(names)
    entry = ScopeColumn(item.column, relation.entries[at].table if at < len(names) else "")
    entries = (*relation.entries[:at], entry, *relation.entries[at + 1 :])
    return Relation(nodes.extend(relation.node, item), entries)


def _require_readable(fields: tuple[Field, ...], format_name: str, has_folders: bool) -> None:
    # Folders such as day=2024-03-01 may give the columns after a line's.
    types = [f.type for n, f in enumerate(fields) if not (n and has_folders) or f.type.is_nested]
    if format_name == "text" and types != [dt.STRING]:
        raise QueryError(
            "text has one STRING column. Remove the schema, or set format to json or csv."
        )
    if format_name == "binary" and types != [dt.BINARY]:
        raise QueryError("the format binary has one BINARY column. Remove the schema.")
    for field in fields:
        if format_name == "csv" and field.type.is_nested:
            raise QueryError(
                f"CSV cannot hold {field.name}, which is {field.type}. Read it as a STRING and "
                "use from_json."
            )
        if format_name == "json":
            require_json_type(field.type)
        if format_name == "xml":
            require_readable(field.type, "the format xml")
