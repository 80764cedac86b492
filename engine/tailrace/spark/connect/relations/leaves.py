"""Frames made from rows, SQL or a view."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes import Field
from tailrace.errors import QueryError
from tailrace.expressions.nullability import Nullability
from tailrace.expressions.tree import Expr
from tailrace.planner.logical import nodes
from tailrace.spark.connect import types
from tailrace.spark.connect.frames import Rows
from tailrace.spark.connect.planner import ConnectPlanner, relation
from tailrace.spark.connect.protocol import Message, pb
from tailrace.spark.connect.unread import unwrapped
from tailrace.sql.parameters import with_parameters
from tailrace.sql.parser import queries
from tailrace.sql.scope import Relation
from tailrace.sql.syntax import SqlText
from tailrace.sql.table_functions import series

from pyspark.sql.pandas.types import from_arrow_schema  # isort: skip
from pyspark.sql.types import _parse_datatype_json_string  # isort: skip


@relation("local_relation")
def _local(planner: ConnectPlanner, message: Message) -> Relation:
    return planner.rows(_rows([message.data] if message.data else [], message.schema))


@relation("chunked_cached_local_relation")
def _uploaded(planner: ConnectPlanner, message: Message) -> Relation:
    read = planner.session.artifacts.cached
    schema = read(message.schemaHash).decode() if message.schemaHash else ""
    return planner.rows(_rows(list(map(read, message.dataHashes)), schema))


@relation("cached_local_relation")
def _uploaded_whole(planner: ConnectPlanner, message: Message) -> Relation:
    """A local frame as clients before 4.1 upload it, in one piece."""
    local = pb.LocalRelation.FromString(planner.session.artifacts.cached(message.hash))
    return planner.relation(pb.Relation(local_relation=local))


def _rows(chunks: list[bytes], schema: str) -> Rows:
    tables = [pa.ipc.open_stream(chunk).read_all() for chunk in chunks]
    shape = Nullability()
    if schema:
        kind = types.from_text(schema)
        fields = kind.fields if kind.kind == "struct" else (Field("value", kind),)
        if schema.lstrip().startswith("{") and kind.kind == "struct":
            shape = types.declared_nullability(_parse_datatype_json_string(schema))
    else:
        fields = types.fields_of_arrow(tables[0].schema)
        shape = types.declared_nullability(from_arrow_schema(tables[0].schema))
    if not tables:
        return Rows(fields, dt.arrow_schema(fields).empty_table(), shape)
    return Rows(fields, types.from_client(pa.concat_tables(tables), fields), shape)


@relation("cached_remote_relation")
def _held(planner: ConnectPlanner, message: Message) -> Relation:
    session, wanted = planner.session, message.relation_id
    places = [session.held, *(view.held for view in session.stored_views())]
    if (rows := next((held[wanted] for held in places if wanted in held), None)) is None:
        raise QueryError(
            "this DataFrame's rows are gone. A batch of foreachBatch lasts until the function "
            "returns, and a checkpoint as long as its DataFrame or a view of it. Keep such a view, "
            "or collect the rows in time."
        )
    planner.used_rows[wanted] = rows
    return planner.rows(rows)


@relation("range")
def _range(planner: ConnectPlanner, message: Message) -> Relation:
    return Relation.of(series(message.start, message.end, message.step, message.num_partitions))


def arguments_of(message: Message) -> tuple[dict[str, Message], list[Message]]:
    """The query's named and positional parameters. PySpark 3 sends them as literals."""
    named = {name: pb.Expression(literal=value) for name, value in message.args.items()}
    in_turn = [pb.Expression(literal=unwrapped(value)) for value in message.pos_args]
    return named | dict(message.named_arguments), [*in_turn, *message.pos_arguments]


@relation("sql")
def _sql(planner: ConnectPlanner, message: Message) -> Relation:
    text = SqlText("The SQL", message.query)
    tree = with_parameters(text, parameters_of(planner, message), queries.query)
    return Relation.of(planner.sql_planner(text).plan(tree))


def parameters_of(planner: ConnectPlanner, message: Message) -> dict[str, Expr]:
    named, in_turn = arguments_of(message)
    resolve = planner.resolver(Relation.of(nodes.OneRow()))
    given = {**named, **{str(n): each for n, each in enumerate(in_turn)}}
    return {key: resolve(planner.operand(each)) for key, each in given.items()}


@relation("with_relations")
def _with_relations(planner: ConnectPlanner, message: Message) -> Relation:
    with referring_to(planner, message.references):
        return planner.relation(message.root)


def referring_to(
    planner: ConnectPlanner, references: Sequence[Message]
) -> AbstractContextManager[None]:
    """An alias with a qualifier stands for the table that the qualifier names."""
    planner.references |= {each.common.plan_id: each for each in references}
    aliases = [each.subquery_alias for each in references if each.subquery_alias.alias]
    return planner.naming(
        {each.alias.lower(): each.input for each in aliases if not each.qualifier},
        {each.alias.lower(): list(each.qualifier) for each in aliases if each.qualifier},
    )
