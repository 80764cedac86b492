"""`applyInPandasWithState`."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd
import pyarrow as pa

from tailrace.errors import UserCodeError
from tailrace.operators.base import TaskContext
from tailrace.operators.python.groups import Groups
from tailrace.operators.python.stateful import KeyState, StatefulTask
from tailrace.spark.udfs import stored
from tailrace.spark.udfs.columns import Columns
from tailrace.spark.udfs.frames import Frames, pandas_keys, result_tables
from tailrace.spark.udfs.groups import GroupUdf

from pyspark.sql.streaming.state import GroupState  # isort: skip

_NONE = GroupState.NO_TIMESTAMP


class GroupStateTask(StatefulTask):
    """A cell holds the state's values, or None for a key that has only a timeout."""

    def __init__(
        self, udf: GroupUdf, state: Columns, timeout: str, has_watermark: bool, context: TaskContext
    ) -> None:
        self._udf, self._codec, self._function = (
            udf,
            stored.Codec(state),
            udf.function(context.place),
        )
        self._width = len(state.fields)
        self._settings: dict[str, Any] = {
            "batchProcessingTimeMs": context.now_ms,
            "eventTimeWatermarkMs": context.watermark_ms,
            "timeoutConf": timeout,
            "watermarkPresent": has_watermark,
            "updated": False,
            "removed": False,
            "timeoutTimestamp": _NONE,
            "keyAsUnsafe": b"",
            "valueSchema": state.spark,
        }

    def take(self, groups: Groups, cells: list[KeyState]) -> Iterator[pa.Table]:
        frames = Frames(self._udf.given, groups.rows)
        inputs = (frames.parts(*span, self._udf.batch_rows) for span in groups.spans)
        return result_tables(self._udf.result, self._calls(groups.keys, inputs, cells, False))

    def wake(self, keys: pa.Table, cells: list[KeyState]) -> Iterator[pa.Table]:
        empty = pd.DataFrame(columns=self._udf.given.spark.names)
        inputs = ([empty.copy()] for _ in cells)
        return result_tables(self._udf.result, self._calls(keys, inputs, cells, True))

    def _calls(
        self, keys: pa.Table, inputs: Iterable[Any], cells: list[KeyState], has_timed_out: bool
    ) -> Iterator[Any]:
        for key, frames, cell in zip(pandas_keys(self._udf.keys, keys), inputs, cells, strict=True):
            values = None if cell.value is None else stored.loads(cell.value)
            if values is not None:  # The state may have gained fields since it was stored.
                values = (*values, *[None] * (self._width - len(values)))
            state = GroupState(
                optionalValue=self._codec.decode(values),
                defined=values is not None,
                hasTimedOut=has_timed_out,
                **self._settings,
            )
            result = self._function(key, frames, state)
            if isinstance(result, pd.DataFrame) or not isinstance(result, Iterable):
                raise UserCodeError(
                    f"[UDF_RETURN_TYPE] {self._udf.name} should yield DataFrames, but returned "
                    f"{type(result).__name__}."
                )
            yield from result
            timeout_ms = int(state._timeout_timestamp)
            # As in Spark, a call that changes nothing leaves the timeout as it was.
            if state._updated or state._removed or timeout_ms != _NONE or has_timed_out:
                values = self._codec.encode(state.get) if state.exists else None
                cell.wake_ms = None if timeout_ms == _NONE else timeout_ms + 1
                is_gone = values is None and cell.wake_ms is None
                cell.value = None if is_gone else stored.dumps(values)
