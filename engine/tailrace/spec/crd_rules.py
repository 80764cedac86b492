"""The manifest's rules in CEL, so that the API server refuses most mistakes at `kubectl apply`.

The models have the last word. A test holds the two to the same verdicts. A connector's own rules
are on its options, and those that span connectors are derived here from what each declares.
"""

from collections.abc import Iterable

from tailrace.spec.cel import (
    CREDENTIALS,
    OBJECT_NAME,
    PATH,
    Schema,
    exactly_one,
    location,
    of_every_sink,
    one_field,
    rule,
    url,
)
from tailrace.spec.connectors import declared
from tailrace.spec.inputs import Source, Table
from tailrace.spec.savepoints import Savepoints
from tailrace.spec.sinks import Sink

_UNIT = "((micro|milli)?second|minute|hour|day|week)s?|us|ms|s|sec|m|min|h|d"
_DURATION = rf"(?i)^\s*(0|(interval)?(\s*\+?[0-9]{{1,15}}(\.[0-9]{{1,9}})?\s*({_UNIT}))+)\s*$"
_SOURCES = {each.name: each.source.options for each in declared() if each.source}
_SINKS = {each.name: each.sink.options for each in declared() if each.sink}


def _has_any(entry: str, names: Iterable[str]) -> str:
    return " || ".join(f"has({entry}.{name})" for name in names)


def _checked(most: int, test: str, message: str) -> Schema:
    return {"maxLength": most, "x-kubernetes-validations": [rule(test, message)]}


def _any_case(*choices: str) -> Schema:
    """A laptop takes any letter case, and an enum would not."""
    listed = f"must be one of {', '.join(choices)}"
    return {"enum": None} | _checked(16, f"self.lowerAscii() in {list(choices)}", listed)


_LENGTH_OF_TIME = _checked(
    64, f"self.matches(r'{_DURATION}')", "must be a length of time, such as '10 seconds' or '500ms'"
)
_PERIOD = _checked(
    64,
    f"self.matches(r'{_DURATION}') && self.matches('[1-9]')",
    "must be a length of time above zero, such as '30s' or '5m'",
)
_INPUT_FIELDS = {
    "name": _checked(
        128,
        r"self.matches(r'^[A-Za-z_][\pL\pN_]*$')",
        "must be letters, digits and _, as SQL refers to it",
    ),
    "format": _any_case(
        "json", "csv", "text", "parquet", "orc", "avro", "xml", "binary", "protobuf", "debezium"
    ),
}
_INFERRING = [name for name, options in _SOURCES.items() if options.has_own_schema("json")]
_READING_PARQUET = [name for name, options in _SOURCES.items() if "parquet" in options.formats]
_FIXED = [name for name, options in _SOURCES.items() if options.has_fixed_columns]
_PUSHED = [name for name, options in _SOURCES.items() if options.is_pushed]
_APPEND_ONLY = [name for name, options in _SINKS.items() if options.is_append_only]

FIELDS: dict[str, dict[str, Schema]] = {
    "Source": _INPUT_FIELDS,
    "Table": _INPUT_FIELDS | {"refreshInterval": _LENGTH_OF_TIME},
    "State": {"ttl": _PERIOD, "memoryBudget": {"pattern": "^[0-9]{1,7}[MG]i$"}},
    "Checkpoint": {"location": PATH},
    "Watermark": {"delay": _LENGTH_OF_TIME, "idleTimeout": _LENGTH_OF_TIME},
    "Trigger": {"processingTime": _LENGTH_OF_TIME, "continuous": _PERIOD},
    "Sink": {"format": _INPUT_FIELDS["format"]},
    "S3": CREDENTIALS | {"endpoint": PATH},
    "Autoscaling": dict.fromkeys(["targetSchedulingDelay", "cooldown", "scaleInWindow"], _PERIOD),
    "Restart": dict.fromkeys(["backoff", "maxBackoff", "stallTimeout", "readyTimeout"], _PERIOD),
    "Savepoints": Savepoints.crd_fields | {"timeout": _PERIOD},
    # The scale subresource needs a number to be there.
    "Executors": {"replicas": {"default": 1}},
    "Spec": {
        "outputMode": _any_case("append", "update", "complete"),
        "executors": {"default": {}},
        "serviceAccountName": OBJECT_NAME,
    },
}
"""What to add to a field's schema. None removes a key."""

OBJECTS: dict[str, list[Schema]] = {
    "Source": [
        one_field(*Source.connector_fields),
        rule(
            "!has(self.format) || !(self.format.lowerAscii() in ['json', 'csv']) || "
            "(has(self.kafka) && has(self.kafka.schemaRegistry)) || "
            + _has_any("self", ["schema", *_INFERRING]),
            "this format needs a schema, such as 'id INT, name STRING'",
        ),
        *(
            rule(
                f"!has(self.{name}) || !(has(self.format) || has(self.schema))",
                f"a {name} source has fixed columns. Remove its format and schema",
            )
            for name in _FIXED
        ),
        rule(
            "!has(self.format) || !(self.format.lowerAscii() in ['parquet', 'orc', 'xml']) || "
            + _has_any("self", _READING_PARQUET),
            f"only {' and '.join(_READING_PARQUET)} take parquet, orc or xml. Use json or csv",
        ),
        rule(
            "!has(self.dropDuplicates) || !self.dropDuplicates.withinWatermark "
            "|| has(self.watermark)",
            "dropDuplicates.withinWatermark needs a watermark",
        ),
    ],
    "Table": [one_field(*Table.connector_fields)],
    "Checkpoint": location("location"),
    "DeadLetters": [one_field("files", "kafka")],
    "Function": [one_field("file", "module")],
    "Sink": [
        one_field(
            *Sink.connector_fields, advice=". One without options is written like console: {}"
        ),
        *(
            rule(f"!has(self.{name})", options.refusal_in_pods)
            for name, options in _SINKS.items()
            if options.refusal_in_pods
        ),
    ],
    "Trigger": [
        exactly_one(
            "has(self.processingTime)", "self.availableNow", "self.once", "has(self.continuous)"
        )
    ],
    "S3": [
        *url("endpoint"),
        rule(
            "!self.workloadIdentity || !(has(self.credentialsSecret) || self.anonymous)",
            "workloadIdentity goes with neither credentialsSecret nor anonymous",
        ),
    ],
    "Autoscaling": [
        rule("self.minReplicas <= self.maxReplicas", "minReplicas must not be above maxReplicas")
    ],
    "Spec": [
        rule(
            "has(self.checkpoint)",
            "needs checkpoint.location, such as s3://bucket/prefix, to go on after a pod is lost",
        ),
        rule(
            "has(self.python) || (has(self.sql) && has(self.sources) && size(self.sources) > 0)",
            "needs sql and at least 1 of sources, or else python",
        ),
        rule(
            "!has(self.python) || !(has(self.sql) || has(self.sink) || has(self.sinks))",
            "a Python job sets its own sql and sinks",
        ),
        rule("!has(self.sink) || !has(self.sinks)", "takes sink or sinks, not both"),
        of_every_sink(
            f"!({_has_any('{0}', _APPEND_ONLY)})",
            unless="self.outputMode.lowerAscii() == 'append'",
            message=f"{' and '.join(_APPEND_ONLY)} take only outputMode append, as written rows "
            "never change",
        ),
        *(check for each in declared() for check in each.spec_rules),
        rule(
            "!has(self.trigger) || has(self.trigger.processingTime) "
            "|| has(self.trigger.continuous) || !has(self.sources) "
            f"|| !self.sources.exists(s, {_has_any('s', _PUSHED)})",
            f"a {' or '.join(_PUSHED)} source has no end to run to. Use trigger.processingTime",
        ),
    ],
    "StreamingQuery": [
        rule("size(self.metadata.name) <= 63", "the name labels pods, so it may have 63 characters")
    ],
}
