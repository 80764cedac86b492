"""Patches PySpark's client for a check: frames are examined, and actions give unknown values."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from tailrace.spark import dstream
from tailrace.spark.check.findings import Findings, is_refusal, message_of
from tailrace.spark.check.guard import Skipped
from tailrace.spark.check.plans import Plans, stand_in
from tailrace.spark.check.supervisor import Supervisor
from tailrace.spark.check.unknown import UNKNOWN, Unknown
from tailrace.spark.check.writes import ROOT_SETTING, Writes
from tailrace.spark.classic.jvm.file_system import FileSystem
from tailrace.spark.connect.dry_run import NOT_RUN
from tailrace.spark.connect.protocol import Message, pb, which_oneof
from tailrace.spark.dstream.graph import with_time

from pyspark import SparkConf  # isort: skip
from pyspark.errors import AnalysisException, PySparkException  # isort: skip
from pyspark.sql import SparkSession as ClassicSession  # isort: skip
from pyspark.sql.connect import conf, expressions, readwriter  # isort: skip
from pyspark.sql.connect.client import SparkConnectClient  # isort: skip
from pyspark.sql.connect.dataframe import DataFrame  # isort: skip
from pyspark.sql.connect.session import SparkSession  # isort: skip
from pyspark.sql.connect.streaming import query, readwriter as streaming  # isort: skip

_RESULTS = {
    **dict.fromkeys(["collect", "tail", "toLocalIterator"], (UNKNOWN,)),
    **dict.fromkeys(["count", "toPandas", "toArrow", "_show_string"], UNKNOWN),
    "isEmpty": False,
}
"""What the actions give. All others use one of these."""


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """The wrapper gets the original before the call's own arguments."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *given, **named: wrapper(original, *given, **named))


class CheckingClient:
    def __init__(self, findings: Findings, supervisor: Supervisor, scratch: str) -> None:
        self._findings, self._supervisor, self._plans = findings, supervisor, Plans(findings)
        self._send = SparkConnectClient.execute_command
        self._writes = Writes(findings, self._plans, scratch, self._send)
        self._outputs: list[Callable[..., Any]] = []
        """The functions of `foreachRDD`."""

    def install(self) -> None:
        wait = self._supervisor.wait
        self._describe_unknowns()
        self._note_mentions()
        _wrap(DataFrame, "__init__", self._made)
        for name, result in _RESULTS.items():
            _wrap(DataFrame, name, partial(self._act, result))
        for name in ("checkpoint", "localCheckpoint"):
            _wrap(DataFrame, name, lambda _, frame, *given, **named: frame)
        _wrap(SparkSession, "sql", self._sql)
        _wrap(SparkSession, "createDataFrame", self._create)
        _wrap(conf.RuntimeConf, "_set_all", self._configure)
        _wrap(SparkConnectClient, "execute_command", self._execute)
        _wrap(streaming.DataStreamWriter, "foreachBatch", _keep_function)
        _wrap(streaming.DataStreamWriter, "_start_internal", self._start)
        for name in ("awaitAnyTermination", "addListener", "removeListener"):
            setattr(query.StreamingQueryManager, name, wait)
        context = dstream.StreamingContext
        context.awaitTerminationOrTimeout, context.start = wait, self._start_dstreams
        context.getOrCreate = staticmethod(lambda checkpointPath, setupFunc: setupFunc())
        dstream.DStream.foreachRDD = lambda _, func: self._outputs.append(with_time(func, 1))
        _wrap(dstream.RDD, "_save", _skip)
        _wrap(FileSystem, "_open", _skip)

    def _describe_unknowns(self) -> None:
        """A value that is used as a DataFrame or an RDD becomes one, so the rest is checked."""

        def frame(*given: object, **named: object) -> Any:
            return self._frame(ClassicSession.builder.getOrCreate(), None, is_stream=True)

        for name in ("select", "selectExpr", "withColumn", "groupBy", "writeStream"):
            Unknown.attributes[name] = partial(lambda name: getattr(frame(), name), name)
        Unknown.attributes |= {
            "toDF": lambda: frame,
            "context": dstream.SparkContext.getOrCreate,
            "isEmpty": lambda: lambda: False,
            "empty": lambda: False,
        }

    def _note_mentions(self) -> None:
        def noting(original: Any, owner: Any, *given: Any, **named: Any) -> Any:
            if given:
                self._findings.mention(given[0])
            return original(owner, *given, **named)

        for kind in (
            *(readwriter.DataFrameReader, readwriter.DataFrameWriter),
            *(streaming.DataStreamReader, streaming.DataStreamWriter),
        ):
            _wrap(kind, "option", noting)
            _wrap(kind, "format", noting)
        _wrap(expressions.UnresolvedFunction, "__init__", noting)
        _wrap(ClassicSession.Builder, "config", noting)
        _wrap(SparkConf, "set", noting)

        def noting_calls(original: Any, expression: Any, expr: str) -> None:
            for name in re.findall(r"\b(\w+)\s*\(", expr):
                self._findings.mention(name)
            original(expression, expr)

        _wrap(expressions.SQLExpression, "__init__", noting_calls)

    def _made(self, original: Any, frame: Any, *given: Any, **named: Any) -> None:
        original(frame, *given, **named)
        if self._supervisor.is_expected(AnalysisException("")):
            try:
                frame._session.client.schema(frame._plan.to_proto(frame._session.client))
            except AnalysisException as error:
                if not is_refusal(message_of(error)):
                    raise
        self._plans.examine(frame)

    def _frame(self, spark: Any, schema: Any, *, is_stream: bool, is_exact: bool = False) -> Any:
        plan = self._plans.planned(stand_in(schema, is_stream=is_stream), is_exact=is_exact)
        return DataFrame(plan, spark)

    def _act(self, result: Any, original: Any, frame: Any, *given: Any, **named: Any) -> Any:
        """The result is real if it comes from small files, or from rows that the job has listed."""
        findings, plan = self._findings, frame._plan.to_proto(frame._session.client)
        try:
            made = original(frame, *given, **named)
            made = list(made) if isinstance(result, tuple) else made
            if plan not in self._plans.stand_ins:
                return made
        except PySparkException as error:
            if NOT_RUN not in (message := message_of(error)):
                findings.add(message, findings.here(), only_refusals=plan in self._plans.inexact)
        findings.guesses += 1
        return list(result) if isinstance(result, tuple) else result

    def _create(self, original: Any, spark: Any, data: Any, *given: Any, **named: Any) -> Any:
        if data is UNKNOWN:
            return self._frame(spark, None, is_stream=False)
        return original(spark, data, *given, **named)

    def _sql(self, original: Any, spark: Any, sqlQuery: str, *given: Any, **named: Any) -> Any:
        try:
            return original(spark, sqlQuery, *given, **named)
        except PySparkException as error:
            text = pb.SQL(query=sqlQuery)
            is_inexact = text in self._plans.inexact
            self._plans.report(spark.client, message_of(error), text, is_inexact=is_inexact)
            return self._frame(spark, None, is_stream=False)

    def _configure(self, original: Any, runtime: Any, configs: Any, silent: bool) -> None:
        for key, value in configs.items():
            try:
                original(runtime, {key: value}, silent)
            except PySparkException as error:
                self._findings.add(message_of(error), self._findings.place_of(key))

    def _execute(self, original: Any, client: Any, command: Message, *more: Any) -> Any:
        kind, body = which_oneof(command, "command_type")
        if kind == "create_dataframe_view":
            for marked in (self._plans.stand_ins, self._plans.inexact):
                marked.note_view(body.name, body.input)
        if kind not in ("write_operation", "write_stream_operation_start"):
            return original(client, command, *more)
        self._examine(client, command)
        if kind == "write_operation":
            return None, {}, None
        return None, {f"{kind}_result": pb.WriteStreamOperationStartResult()}, None

    def _examine(self, client: Any, command: Message) -> None:
        [root] = client.get_config_with_defaults((ROOT_SETTING, ""))
        self._writes.examine(client, command, has_root=bool(root))

    def _start(self, original: Any, writer: Any, *given: Any, **named: Any) -> Any:
        """Calls the function of `foreachBatch` once, and makes a memory sink's view."""
        original(writer, *given, **named)
        self._findings.guesses += 1
        spark, write = writer._session, writer._write_proto
        plan = pb.Plan(root=write.input)
        is_exact = plan not in self._plans.inexact
        rows = self._frame(spark, spark.client.schema(plan), is_stream=False, is_exact=is_exact)
        if function := vars(writer).get("function"):
            function(rows, 0)
        elif write.format == "memory" and write.query_name:
            rows.createOrReplaceTempView(write.query_name)
        return UNKNOWN

    def _start_dstreams(self) -> None:
        self._findings.writes += 1
        self._findings.guesses += 1
        for call in self._outputs:
            call(UNKNOWN, UNKNOWN)


def _keep_function(original: Any, writer: Any, func: Any) -> Any:
    writer.function = func
    return original(writer, func)


def _skip(*given: object) -> NoReturn:
    raise Skipped("It may touch a sink or a checkpoint.")
