"""Which values each of Spark's settings may take.

A SQL setting that Spark knows is either honoured, or harmless, or must have Spark's default.
"""

import os
import re
from collections.abc import Callable
from fnmatch import translate
from importlib.resources import files

from tailrace.datatypes.semantics import Semantics
from tailrace.datatypes.zone import zone_named
from tailrace.errors import QueryError, suggest
from tailrace.spec.durations import duration_s
from tailrace.spec.manifest import SPARK_VERSIONS

SQL = "spark.sql."
WATERMARK = [f"spark.tailrace.watermark.{name}" for name in ("trustFutureTimes", "idleTimeout")]
MAX_RESULT_SIZE = "spark.driver.maxResultSize"
MEMORY_BUDGET = "spark.tailrace.state.memoryBudget"
SPARK_VERSION = "spark.tailrace.sparkVersion"
_OUR_OWN = [*WATERMARK, MEMORY_BUDGET, SPARK_VERSION]
_RECORDED = files(__package__).joinpath("defaults.properties").read_text().splitlines()[1:]
SPARKS_DEFAULTS = {
    SQL + name: value if has_one else None
    for name, has_one, value in (line.partition("=") for line in _RECORDED)
}
SEMANTIC_FLAGS = {
    "ansi.enabled": "ansi",
    "decimalOperations.allowPrecisionLoss": "allows_precision_loss",
    "groupByAliases": "group_by_aliases",
    "groupByOrdinal": "group_by_ordinal",
    "orderByOrdinal": "order_by_ordinal",
    "legacy.codingErrorAction": "replaces_bad_characters",
    "legacy.consecutiveStringLiterals.enabled": "joins_at_quotes",
    "legacy.decimal.retainFractionDigitsOnTruncate": "keeps_fraction_digits",
    "legacy.disableMapKeyNormalization": "keeps_negative_zero_keys",
    "legacy.javaCharsets": "java_charsets",
    "legacy.nullInEmptyListBehavior": "null_in_empty_list",
    "legacy.sizeOfNull": "legacy_size_of_null",
    "legacy.truncateForEmptyRegexSplit": "truncates_empty_split",
}
"""By the name after `spark.sql.`, the field of `Semantics` that a flag sets."""
_SPARK_3 = Semantics.of_spark("3.5").unusual()
SPARK_3_DEFAULTS = {
    **{name: str(_SPARK_3[f]).lower() for name, f in SEMANTIC_FLAGS.items() if f in _SPARK_3},
    "legacy.timeParserPolicy": _SPARK_3["time_parser_policy"].upper(),
    "execution.arrow.pyspark.enabled": "false",
    "execution.pandas.convertToArrowArraySafely": "false",
    "execution.pythonUDF.arrow.enabled": "false",
    "execution.pythonUDTF.arrow.enabled": "false",
    "orc.compression.codec": "snappy",
    "pyspark.legacy.inferMapTypeFromFirstPair.enabled": "true",
}
"""By the name after `spark.sql.`, the values that bring back Spark 3.5's behaviour."""


def _globs(text: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, text.split())), re.IGNORECASE)


def size_bytes(text: str) -> int:
    if not (found := re.fullmatch(r"([0-9]{1,19})([kmgtp]?)b?", text.strip().lower())):
        raise QueryError("give a whole number with a unit, such as 512m or 4g, or 0 for no limit.")
    return int(found[1]) << (10 * " kmgtp".index(found[2] or " "))


def interval_s(text: str) -> float:
    return duration_s(f"{text}ms" if text.isdecimal() else text)


_FLAG = ("true", "false")
HONOURED: dict[str, tuple[str, ...] | Callable[[str], object]] = {
    "session.timeZone": zone_named,
    **dict.fromkeys(SEMANTIC_FLAGS, _FLAG),
    "legacy.timeParserPolicy": ("CORRECTED", "LEGACY", "EXCEPTION"),
    "mapKeyDedupPolicy": ("EXCEPTION", "LAST_WIN"),
    "columnNameOfCorruptRecord": str,
    "files.ignoreMissingFiles": _FLAG,
    "sources.default": str,
    "defaultCatalog": str,
    "sources.partitionOverwriteMode": ("STATIC", "DYNAMIC"),
    "parquet.compression.codec": ("snappy", "gzip", "zstd", "lz4", "none", "uncompressed"),
    "parquet.mergeSchema": _FLAG,
    "orc.compression.codec": ("zstd", "snappy", "zlib", "lz4", "none", "uncompressed"),
    "orc.mergeSchema": _FLAG,
    "avro.compression.codec": ("snappy", "deflate", "zstandard", "bzip2", "xz", "uncompressed"),
    "files.ignoreCorruptFiles": _FLAG,
    "streaming.checkpointLocation": str,
    "streaming.schemaInference": _FLAG,
    "streaming.noDataProgressEventInterval": interval_s,
    "streaming.noDataMicroBatches.enabled": _FLAG,
    "execution.arrow.maxRecordsPerBatch": int,
    "execution.arrow.maxBytesPerBatch": size_bytes,
    "execution.pythonUDF.pandas.intToDecimalCoercionEnabled": _FLAG,
    "execution.pandas.convertToArrowArraySafely": _FLAG,
    "variable.substitute": _FLAG,
    "redaction.options.regex": re.compile,
    "redaction.string.regex": re.compile,
    # These values mean the same as the default, or differ only where Spark would fail.
    "binaryOutputStyle": ("HEX_DISCRETE",),
    "legacy.ctePrecedencePolicy": ("CORRECTED", "EXCEPTION"),
    "legacy.pathOptionBehavior.enabled": _FLAG,
    "parquet.outputTimestampType": ("INT96", "TIMESTAMP_MICROS"),
    **{
        f"{legacy}{kind}RebaseModeIn{way}": ("CORRECTED", "EXCEPTION")
        for legacy in ("", "legacy.")
        for kind in ("parquet.datetime", "parquet.int96", "avro.datetime")
        for way in ("Read", "Write")
    },
}
"""By the name after `spark.sql.`: the allowed values, or a function that validates one."""

_HARMLESS = _globs(
    # How Spark plans, runs, buffers and logs.
    """adaptive.* optimizer.* codegen.* cbo.* statistics.* shuffle* bucketing.* window.* join.*
    inMemory* subexpressionElimination.* planChange* *log.level *logLevel *Exec.buffer.* debug*
    *threadThreshold *broadcast* sessionWindow.* objectHashAggregate.* sort.* limit.* exchange.*
    ui.* artifact.* cache.* columnVector.* constraintPropagation.* optimizeNullAware* require* max*
    defaultSize* defaultCache* defaultUrl* leafNode* lazySet* lightweight* alwaysInline* event.*
    useCommonExpr* unionOutput* cteRecursionAnchor* cteRelation* dataSource.* extendedExplain*
    error.* planner.* *.shuffleDependency.* dataFrameQueryContext.* stackTraces* filesourceTable*
    metadataCache* analyzer.singlePass* analyzer.maxIterations analyzer.canonicalization.*
    experimental.* python.* parser.eager* parser.manage* parser.parserDfa* datetime.java8API.*
    execution.* connect.* streaming.* files.max* files.min* files.openCost* sources.* *pushdown*
    *vectorized* parquet.columnar* parquet.recordLevel* parquet.respectSummary* parquet.output.*
    parquet.fieldId.write.* csv.parser.inputBufferSize json.useUnsafeRow variant.*shred*
    variant.push* """
    # What the client reads for itself.
    "pyspark.* repl.* session.localRelation* "
    # Classes for the JVM, and features that are refused whatever these say.
    """extensions* queryExecutionListeners catalog* warehouse.* maven.* hive.* thrift* cli.* orc.*
    xml.* protobuf.* pipelines.* script* avro.* udt.* defaultColumn.* generatedColumn.* insert*
    merge* timeTravel* truncateTable.* dropTableOnView.* addPartition* fileSource.insert.*
    transpose* legacy.createHive* legacy.allowUntypedScalaUDF legacy.allowNonEmptyLocationInCTAS
    legacy.allowCreatingManagedTable* legacy.replaceDatabricks* legacy.setCommandRejects*
    legacy.db2.* legacy.mssqlserver.* legacy.mysql.* legacy.oracle.* legacy.hive.* legacy.*View
    legacy.view* legacy.*TempTable* legacy.*Partition* legacy.*V1* legacy.dataFrameWriterV2*
    legacy.dataset.* legacy.doLooseUpcast legacy.*InCli legacy.*Command* legacy.notReserve*
    legacy.persistentCatalog* legacy.readFileSourceTable* legacy.bucketed* legacy.addSingleFile* """
    # They only decide whether Spark accepts a query, and never change a result.
    """crossJoin.* analyzer.failAmbiguousSelfJoin timeType.* geospatial.* pivotMaxValues view.*
    operatorPipeSyntaxEnabled allowNamedFunctionArguments tvf.* runSQLOnFiles legacy.bangEqualsNot
    legacy.allowEmptySchemaWrite legacy.allowHashOnMapType legacy.allowParameterlessCount
    legacy.allowStarWith* legacy.allowTempView* legacy.allowZeroIndex*"""
)
_NOT_HARMLESS = _globs(
    """optimizer.*Incorrect* optimizer.*CountBug* optimizer.decorrelateUnionOrSetOpUnderLimit.*
    optimizer.pruneFiltersCanPrune* optimizer.insertMapSort* optimizer.metadataOnly
    optimizer.optimizeUncorrelatedInSubqueriesInJoinCondition.*
    execution.arrow.useLargeVarTypes execution.pyspark.binaryAsBytes execution.pythonUDF.pandas.*
    sources.partitionColumnTypeInference.* sources.disabledJdbc* pyspark.toJSON.*
    streaming.multipleWatermarkPolicy streaming.optimizeOneRowPlan.*
    streaming.fileStreamSink.* streaming.flatMapGroupsWithState.skip* streaming.queryEvolution.*
    streaming.statefulOperator.allowMultiple streaming.stopActiveRunOnRestart"""
)
"""Exceptions to the groups above."""

_BY_BUCKET = "fs.s3a.bucket.*"
_OF_HADOOP = {
    f"{_BY_BUCKET}.endpoint* {_BY_BUCKET}.key {_BY_BUCKET}.token": "Set it for all, as fs.s3a.*.",
    "fs.s3a.*encryption*": "Make that encryption the bucket's default, and remove the setting.",
    "fs.s3a.*assumed.role.arn": "Give the role's own keys.",
    "fs.s3a.*proxy.host": "Set the variable HTTPS_PROXY.",
    "fs.s3a.*acl.default fs.s3a.create.storage.class": "Remove the setting.",
    "fs.defaultFS fs.default.name": "Remove it, and start each path with hdfs://host:port.",
    "parquet.crypto.* parquet.encryption.*": "Remove the setting.",
    "textinputformat.record.delimiter *.input.dir.recursive": "Remove the setting.",
    "mapred.output.compress *.fileoutputformat.compress": "Use the option compression.",
}
"""Settings that decide where rows go or in what form, with the advice for each."""
_ELSEWHERE = {_globs(names): advice for names, advice in _OF_HADOOP.items()}
_AS_WITHOUT = ("", "false", "file:///", "file:/")
_FOR_SPARK_ITSELF = _globs("*SPARK* PYTHON* JAVA* HADOOP* *ARROW* *_NUM_THREADS PATH LD_*")


def is_harmless(name: str) -> bool:
    return bool(_HARMLESS.match(name)) and not _NOT_HARMLESS.match(name)


def require_honoured(key: str, value: str, shown: str) -> None:
    """`shown` is the value as an error may quote it."""
    if advice := _objection(key, value.strip()):
        raise QueryError(f"{key}={shown} is not supported: {advice}")


def _objection(key: str, value: str) -> str | None:
    if key.startswith(SQL):
        return _to_sql(key.removeprefix(SQL), value)
    if key == MAX_RESULT_SIZE:
        return _failure(size_bytes, value)
    if key == SPARK_VERSION and not re.fullmatch(SPARK_VERSIONS, value):
        return "give 3.5 or 4."
    if key.startswith("spark.redaction."):
        return _failure(re.compile, value)
    if key.startswith("spark.tailrace.") and key not in _OUR_OWN:
        return f"there is no such setting.{suggest(key, _OUR_OWN)}"
    if (variable := key.removeprefix("spark.executorEnv.")) != key:
        is_met = _FOR_SPARK_ITSELF.match(variable) or os.environ.get(variable) == value
        return None if is_met else f"set {variable} in the environment that Tailrace starts in."
    name = key.removeprefix("spark.hadoop.")
    advice = next((advice for names, advice in _ELSEWHERE.items() if names.match(name)), None)
    return advice and (None if value.lower() in _AS_WITHOUT else f"it is not honoured. {advice}")


def _to_sql(name: str, value: str) -> str | None:
    default = SPARKS_DEFAULTS.get(SQL + name, "false")
    if callable(allowed := HONOURED.get(name, () if default is None else (default,))):
        return _failure(allowed, value)
    # As in Spark, an unknown setting has no effect.
    is_known = SQL + name in SPARKS_DEFAULTS or name.startswith("legacy.")
    if not is_known or value.lower() in map(str.lower, allowed):
        return None
    if name not in HONOURED and is_harmless(name):
        return None
    only = f", and only {' or '.join(allowed)} is honoured" if any(allowed) else ""
    return f"it would change results{only}. Remove the setting."


def _failure(parse: Callable[[str], object], value: str) -> str | None:
    try:
        parse(value)
    except (ValueError, re.error) as error:
        return f"{str(error).rstrip('.')}."
    return None
