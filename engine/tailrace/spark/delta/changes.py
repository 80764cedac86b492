"""MERGE, UPDATE and DELETE, as the command that `mergeInto` sends."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tailrace.datatypes.ddl import backticked

from pyspark.sql import Column  # isort: skip
from pyspark.sql.connect import proto  # isort: skip
from pyspark.sql.connect.dataframe import DataFrame  # isort: skip
from pyspark.sql.connect.functions import expr  # isort: skip
from pyspark.sql.connect.plan import CachedRelation  # isort: skip

Value = str | Column
Values = Mapping[str, Value]


@dataclass(frozen=True)
class Target:
    spark: Any
    name: str
    """As SQL spells it."""
    alias: str
    frames: tuple[Any, ...]
    """The DataFrames whose columns are the table's."""

    def action(self, kind: str, condition: Value | None, values: Values | None = None) -> Any:
        if values is not None and not isinstance(values, Mapping):
            raise TypeError(f"The columns and their values must be a dict, not {type(values)}.")
        pairs = [
            {"key": {"expression_string": {"expression": name}}, "value": self.expression(value)}
            for name, value in (values or {}).items()
        ]
        action = {
            "action_type": f"ACTION_TYPE_{kind}",
            "condition": None if condition is None else self.expression(condition),
            "assignments": pairs,
        }
        return proto.Expression(merge_action=action)  # type: ignore[arg-type]

    def expression(self, value: Value) -> Any:
        """A column of one of the table's own frames is sent by the table's alias."""
        if not isinstance(value, str | Column):
            raise TypeError(f"{value!r} must be a Column, or SQL in a string.")
        column: Any = expr(value) if isinstance(value, str) else value
        message, own = column.to_plan(self.spark.client), {f._plan._plan_id for f in self.frames}
        for name in _attributes(message):
            if name.HasField("plan_id") and name.plan_id in own:
                name.ClearField("plan_id")
                name.unparsed_identifier = f"{backticked(self.alias)}.{name.unparsed_identifier}"
        return message

    def run(self, **fields: Any) -> DataFrame:
        """Returns the numbers of rows that were changed."""
        name = f"{self.name} AS {backticked(self.alias)}"
        command = proto.MergeIntoTableCommand(target_table_name=name, **fields)
        sent = self.spark.client.execute_command(proto.Command(merge_into_table_command=command))
        return DataFrame(CachedRelation(sent[1]["sql_command_result"]), self.spark)


def _attributes(message: Any) -> Iterator[Any]:
    if isinstance(message, proto.Expression.UnresolvedAttribute):
        yield message
    for field, value in message.ListFields():
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for part in value if field.is_repeated else [value]:
                yield from _attributes(part)


@dataclass(frozen=True)
class DeltaMergeBuilder:
    _target: Target
    _source: Any
    _condition: Value
    _actions: tuple[tuple[str, Any], ...] = ()
    """Each with the field of the command that takes it."""
    _evolves: bool = False

    def whenMatchedUpdate(
        self, condition: Value | None = None, set: Values | None = None
    ) -> "DeltaMergeBuilder":
        return self._with("match", "UPDATE", condition, required("set", set))

    def whenMatchedUpdateAll(self, condition: Value | None = None) -> "DeltaMergeBuilder":
        return self._with("match", "UPDATE_STAR", condition)

    def whenMatchedDelete(self, condition: Value | None = None) -> "DeltaMergeBuilder":
        return self._with("match", "DELETE", condition)

    def whenNotMatchedInsert(
        self, condition: Value | None = None, values: Values | None = None
    ) -> "DeltaMergeBuilder":
        return self._with("not_matched", "INSERT", condition, required("values", values))

    def whenNotMatchedInsertAll(self, condition: Value | None = None) -> "DeltaMergeBuilder":
        return self._with("not_matched", "INSERT_STAR", condition)

    def whenNotMatchedBySourceUpdate(
        self, condition: Value | None = None, set: Values | None = None
    ) -> "DeltaMergeBuilder":
        return self._with("not_matched_by_source", "UPDATE", condition, required("set", set))

    def whenNotMatchedBySourceDelete(self, condition: Value | None = None) -> "DeltaMergeBuilder":
        return self._with("not_matched_by_source", "DELETE", condition)

    def withSchemaEvolution(self) -> "DeltaMergeBuilder":
        return replace(self, _evolves=True)

    def execute(self) -> DataFrame:
        fields: dict[str, list[Any]] = {}
        for field, action in self._actions:
            fields.setdefault(field, []).append(action)
        return self._target.run(
            source_table_plan=self._source._plan.plan(self._target.spark.client),
            merge_condition=self._target.expression(self._condition),
            with_schema_evolution=self._evolves,
            **fields,
        )

    def _with(
        self, when: str, kind: str, condition: Value | None, values: Values | None = None
    ) -> "DeltaMergeBuilder":
        added = f"{when}_actions", self._target.action(kind, condition, values)
        return replace(self, _actions=(*self._actions, added))


def required(name: str, values: Values | None) -> Values:
    if values is None:
        raise ValueError(f"{name} is needed, with the columns and their values.")
    return values
