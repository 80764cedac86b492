"""Calling a job's foreachBatch function, with a DataFrame of the session that it came from."""

import pickle
import uuid
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

from tailrace.dataflow.splits import SplitTable
from tailrace.datatypes import Field
from tailrace.errors import QueryError, UserCodeError
from tailrace.spark.connect import types
from tailrace.spark.connect.bounded import in_memory
from tailrace.spark.connect.callback_scope import CallbackScope
from tailrace.spark.connect.frames import Rows
from tailrace.spark.connect.queries import IN_CALLBACK, IN_ZONE
from tailrace.spark.connect.session import ClientSession
from tailrace.spark.udfs.foreach import failure_of

from pyspark.sql.connect.dataframe import DataFrame  # isort: skip
from pyspark.sql.connect.plan import CachedRemoteRelation  # isort: skip
from pyspark.sql.connect.session import SparkSession  # isort: skip

_LIVE: dict[str, "InProcessFunction"] = {}


class InProcessFunction:
    """Pickled as a reference, so that a job in this process has its original function called.

    The function then shares its variables with the job, as in classic Spark.
    """

    def __init__(self, function: Callable[..., None], spark: Any) -> None:
        self.function, self.spark = function, spark
        _LIVE[key := uuid.uuid4().hex] = self
        self._key = key

    def __reduce__(self) -> tuple[Any, ...]:
        return _live, (self._key,)


def _live(key: str) -> InProcessFunction:
    return _LIVE[key]


@lru_cache
def _fields_of(schema: str) -> tuple[Field, ...]:
    return types.from_text(schema).fields


class BatchFunction:
    def __init__(self, session: ClientSession, pickled: bytes, zone: str | None) -> None:
        """`zone` is that of the query's checkpoint."""
        self._session, self._pickled, self._scope = session, pickled, CallbackScope()
        self._tags = [IN_CALLBACK, *([IN_ZONE + zone] if zone else [])]

    @property
    def name(self) -> str:
        """Identifies the sink in the checkpoint."""
        try:
            function = self._loaded[0]
        except Exception as error:
            raise QueryError(
                "[STREAMING_PYTHON_RUNNER_INITIALIZATION_FAILURE] Streaming Runner initialization "
                "failed: the server cannot load the foreachBatch function.",
                detail=str(UserCodeError.of(error)),
            ) from None
        return str(getattr(function, "__name__", type(function).__name__))

    def __call__(self, batch: int, schema: str, table: SplitTable) -> None:
        fields, held = _fields_of(schema), uuid.uuid4().hex
        rows, sizes = Rows(fields, table, is_ordered=True), self._session.host.sizes
        fits_here = table.nbytes <= sizes.local
        is_spread = len(table.splits) > 1 and table.nbytes > sizes.local_batch
        self._session.held[held] = in_memory(rows) if fits_here and not is_spread else rows
        try:
            function, spark = self._loaded
            SparkSession._active_session.session = spark
            spark.clearTags()  # The thread may have called another query's function.
            for tag in self._tags:
                spark.addTag(tag)
            # Given a session, the plan would call the server to release the batch.
            frame = DataFrame(CachedRemoteRelation(held, None), spark)  # type: ignore[arg-type]
            with self._scope.named_by(spark.client):
                function(frame, batch - 1)
        except (Exception, SystemExit) as error:
            raise failure_of(error, "FOREACH_BATCH_USER_FUNCTION_ERROR") from None
        finally:
            self._session.held.pop(held, None)
        for view in self._session.stored_views():
            if (
                fits_here and is_spread and held in view.held
            ):  # The staged rows will soon be deleted.
                view.held[held] = rows = in_memory(rows)

    @cached_property
    def _loaded(self) -> tuple[Callable[..., None], Any]:
        if InProcessFunction.__module__.encode() in self._pickled:
            live = pickle.loads(self._pickled)
            return live.function, live.spark
        spark = self._session.own_client()
        SparkSession._active_session.session = spark  # The function may have captured its session.
        return pickle.loads(self._pickled), spark
