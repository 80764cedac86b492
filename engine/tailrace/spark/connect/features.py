"""Refuses the parts of Spark Connect's protocol by the names that PySpark's users know."""

import re
from typing import Any

from tailrace.errors import QueryError

_NO_JVM = "It needs a JVM. Use PySpark's own functions, or a Python UDF."
_NO_PROFILES = "Leave it out. A manifest's spec.python.gpus gives executors their GPUs."
_AS_SQL = "Write it as SQL, in expr(...)."

FEATURES = {
    # Relations.
    "as_of_join": ("an as-of join", "Join on a range of times, and keep the latest match."),
    "common_inline_user_defined_data_source": (
        "a data source that is not registered",
        "Pass it to spark.dataSource.register.",
    ),
    "transpose": ("transpose", "Use unpivot, and then pivot."),
    "relation_changes": ("the reader's method changes", "Use the option readChangeFeed."),
    "nearest_by_join": ("nearestByJoin", "Join the frames, and rank the matches with row_number."),
    "zip": ("DataFrame.zip", "Select all the columns from one frame."),
    "extension": (
        "a plugin of Spark's server",
        "For DeltaTable, import it from tailrace.spark.delta.",
    ),
    "unknown": ("an operation that the client could not express", "Leave it out."),
    # Commands.
    "get_resources_command": ("listing the cluster's resources", _NO_PROFILES),
    "create_resource_profile_command": ("a ResourceProfile", _NO_PROFILES),
    "execute_external_command": ("executeCommand", "Call the other system's Python client."),
    "pipeline_command": ("pyspark.pipelines", "Start each flow with writeStream."),
    # Expressions.
    "merge_action": ("a clause of a merge in this place", "Pass it to mergeInto."),
    "typed_aggregate_expression": ("a Scala Aggregator", _NO_JVM),
    "direct_shuffle_partition_id": ("repartitionById", "Use repartition."),
    "calendar_interval": ("a literal of a calendar interval", _AS_SQL),
    "year_month_interval": ("a literal of years and months", _AS_SQL),
    "map": ("a literal of a dictionary", "Use create_map."),
    "struct": ("a literal of a row", "Use the function struct."),
    "specialized_array": ("a literal of a vector", "Use the function array."),
    "timestamp_ntz_nanos": ("a literal with nanoseconds", "Round it to microseconds."),
    "timestamp_ltz_nanos": ("a literal with nanoseconds", "Round it to microseconds."),
    # Questions about a plan or a session.
    "input_files": ("inputFiles", "Select input_file_name() instead."),
    "same_semantics": ("sameSemantics", "Compare the frames' rows."),
    "semantic_hash": ("semanticHash", "Compare the frames' rows."),
    "list_listeners": ("listing the listeners", "Keep a list of those that you add."),
    "clone_session": ("cloneSession", "Make a new session, and give it the same settings."),
    "get_status": ("asking for an operation's status", "Wait for its result."),
    # Arguments.
    "sort_column_names": ("sortBy", "Sort the frame with orderBy."),
    "with_schema_evolution": ("withSchemaEvolution", "Add the columns to the table first."),
    "java_udf": ("a Java function", _NO_JVM),
    "scalar_scala_udf": ("a Scala function", _NO_JVM),
    "scala_function": ("a Scala function", _NO_JVM),
    "listener_payload": ("a Scala listener", "Write it in Python."),
    "profile_id": ("a ResourceProfile", _NO_PROFILES),
}
"""By a field of the protocol: what the user has called, and the way on."""
_OTHER_CLIENT = "Leave it out, or use PySpark 3.5 to 4.3."


def unsupported(kind: str, noun: str = "the call") -> QueryError:
    name, advice = FEATURES.get(kind, (f"{noun} that this client sends", _OTHER_CLIENT))
    return QueryError(f"{name} is not supported. {advice}")


def unsupported_argument(descriptor: Any, field: str = "") -> QueryError:
    """`descriptor` is that of the message with the field."""
    if field in FEATURES:
        return unsupported(field)
    call = " ".join(re.findall("[A-Z]+[a-z0-9]*", descriptor.name)).lower()
    return QueryError(
        f"an argument of this {call} is not supported, and could change the result. {_OTHER_CLIENT}"
    )
