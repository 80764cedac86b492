"""Our errors as the classes that PySpark raises."""

import json
import re
from dataclasses import dataclass

import grpc
from google.rpc import code_pb2, error_details_pb2, status_pb2
from grpc_status import rpc_status

from tailrace.errors import BadInput, QueryError, Unavailable, UserCodeError, internal_error
from tailrace.spark.connect.bounded import ExecutionError
from tailrace.spark.connect.queries import QueryFailed
from tailrace.spark.connect.spark_terms import reword_error

_SPARK = "org.apache.spark"
_ERROR_CLASS = re.compile(r"\[([A-Z_.]+)\] ")
_PLACE_FIRST = re.compile(
    r"\A((?:.*?, line \d+, column \d+: |(?:Table|Source) \w+: )+)(\[[A-Z_.]+\] )"
)
_WHILE_RUNNING = {
    "OVERFLOW|BY_ZERO|NUMERIC_VALUE_OUT_OF_RANGE": "java.lang.ArithmeticException",
    "INVALID_ARRAY_INDEX": "java.lang.ArrayIndexOutOfBoundsException",
    "TIME|DATE|CAST_INVALID_INPUT.*(?i:date|time)": "java.time.DateTimeException",
    "CAST_INVALID_INPUT.*(?i:int|double|float|decimal)": "java.lang.NumberFormatException",
}
_BY_CONDITION = {
    "SQL_CONF_NOT_FOUND": "SparkNoSuchElementException",
    "STREAMING_PYTHON_RUNNER_INITIALIZATION_FAILURE": (
        "api.python.StreamingPythonRunner$StreamingPythonRunnerInitializationException"
    ),
}
_WHILE_PLANNING = {
    "there is no column": "UNRESOLVED_COLUMN.WITH_SUGGESTION",
    "there is no view": "TABLE_OR_VIEW_NOT_FOUND",
    "is unknown or not supported yet": "UNRESOLVED_ROUTINE",
    "syntax error at": "PARSE_SYNTAX_ERROR",
    "is ambiguous": "AMBIGUOUS_REFERENCE",
    "has no field named": "FIELD_NOT_FOUND",
    "side of the join has no column": "UNRESOLVED_USING_COLUMN_FOR_JOIN",
    "is neither grouped nor aggregated": "MISSING_AGGREGATION",
    "an aggregate cannot hold another": "NESTED_AGGREGATE_FUNCTION",
    "argument(s)": "WRONG_NUM_ARGS.WITHOUT_SUGGESTION",
    "is needed. Add a CAST": "DATATYPE_MISMATCH.UNEXPECTED_INPUT_TYPE",
    "have no common type": "DATATYPE_MISMATCH.DATA_DIFF_TYPES",
    "rows to be combined have": "NUM_COLUMNS_MISMATCH",
    "in outputMode append a group": "STREAMING_OUTPUT_MODE.UNSUPPORTED_OPERATION",
    "complete needs an aggregate": "STREAMING_OUTPUT_MODE.UNSUPPORTED_OPERATION",
    "cannot take outputMode": "STREAMING_OUTPUT_MODE.UNSUPPORTED_DATASOURCE",
    "outputMode must be": "STREAMING_OUTPUT_MODE.INVALID",
    "not a TIMESTAMP. Declare": "EVENT_TIME_IS_NOT_ON_TIMESTAMP_TYPE",
    "Create it or correct the path": "PATH_NOT_FOUND",
    "and needs OVER": "WINDOW_FUNCTION_WITHOUT_OVER_CLAUSE",
}
_FOR_DATAFRAMES = {
    "with the manifest": "with the code that caused it",
    "there is no source or table": "there is no view",
    "the source's dropDuplicates": "dropDuplicates",
}
_SOUGHT_BY_JOBS = {
    "PATH_NOT_FOUND": "Path does not exist",
    "there is no Delta table": "it is not a Delta table",
    "TABLE_OR_VIEW_NOT_FOUND": "Table or view not found",
}
"""Spark's own words, which jobs look for in an error to learn that something is missing."""
_ILLEGAL_ARGUMENTS = ("outputMode must be", "files needs a schema", "trigger: ")
_SHORT_CHARS = 1000  # A status travels in a header, whose size is limited.


@dataclass(frozen=True)
class Failure:
    java_class: str
    message: str
    error_class: str = ""

    @classmethod
    def of(cls, cause: BaseException) -> "Failure":
        error = cause if isinstance(cause, QueryError) else internal_error(cause)
        message = reword_error(error)
        for ours, theirs in _FOR_DATAFRAMES.items():
            message = message.replace(ours, theirs)
        if isinstance(error, UserCodeError):
            return cls(f"{_SPARK}.api.python.PythonException", str(error))
        message = _PLACE_FIRST.sub(r"\2\1", message)
        stated = found[1] if (found := _ERROR_CLASS.match(message)) else ""
        if isinstance(error, QueryFailed):
            return cls(f"{_SPARK}.sql.streaming.StreamingQueryException", message, stated)
        if error is not cause or isinstance(error, ExecutionError | BadInput | Unavailable):
            known = (
                c for signs, c in _WHILE_RUNNING.items() if re.match(rf"\[\w*({signs})", message)
            )
            return cls(next(known, f"{_SPARK}.SparkRuntimeException"), message, stated)
        if stated in _BY_CONDITION:
            return cls(f"{_SPARK}.{_BY_CONDITION[stated]}", message, stated)
        if not stated:
            stated = next((c for sign, c in _WHILE_PLANNING.items() if sign in message), "")
            message = f"[{stated}] {message}" if stated else message
        if words := [theirs for ours, theirs in _SOUGHT_BY_JOBS.items() if ours in message]:
            message += f" ({', or '.join(words)}.)"
        if any(sign in message for sign in _ILLEGAL_ARGUMENTS):
            return cls("java.lang.IllegalArgumentException", message, stated)
        is_syntax = stated == "PARSE_SYNTAX_ERROR"
        name = "catalyst.parser.ParseException" if is_syntax else "AnalysisException"
        return cls(f"{_SPARK}.sql.{name}", message, stated)

    def status(self, error_id: str) -> grpc.Status:
        """The client fetches the whole message by the id."""
        facts = {"classes": json.dumps([self.java_class]), "errorId": error_id}
        facts |= {"errorClass": self.error_class} if self.error_class else {}
        status = status_pb2.Status(code=code_pb2.INTERNAL, message=self.message[:_SHORT_CHARS])
        status.details.add().Pack(error_details_pb2.ErrorInfo(metadata=facts))
        return rpc_status.to_status(status)
