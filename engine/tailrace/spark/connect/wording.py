"""Our errors name a manifest's fields. A job's author knows them as Spark's options."""

import logging
import re

from tailrace.errors import UserCodeError

_SPARKS_TERMS = {
    r"^spec\.sql: (\[)": r"\1",
    r"^spec\.sql: ": "",
    r"spec\.checkpoint\.location": "checkpointLocation",
    r"set spec\.checkpoint\.renamedFrom": "set the writer's option renamedFrom",
    r"spec\.outputMode": "outputMode",
    r"the manifest's folder": "the job's working folder",
    r"name a computed column such as `ts: (.*)`": r"make one with withColumn, such as \1",
    r"onBadRecord to (permissive|deadLetter) to .*": "mode to PERMISSIVE or DROPMALFORMED.",
    r"files\.failOnDataLoss to false": "ignoreMissingFiles to true",
    r"(?<=set |ess )(?:csv|json)\.(header|multiLine)": r"the option \1",
    r"Set csv\.decimalMark to say which mark starts a fraction": "Read it as a STRING",
    r"spec\.storage\.s3\.anonymous": "fs.s3a.aws.credentials.provider to "
    "org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider",
    r"spec\.storage\.s3\.region": "fs.s3a.endpoint.region",
    r"spec\.storage\.s3\.endpoint": "fs.s3a.endpoint",
    r"spec\.state\.memoryBudget": "spark.tailrace.state.memoryBudget",
    r"(?<!option )\b(?:kafka|kinesis)\.(failOnDataLoss|startingOffsets)": r"the option \1",
    r"needs kafka\.topic": "needs the option topic",
    r"kafka\.assign names": "the option assign names",
    r"\b(?:csv|json|files)\.(header(?= to)|multiLine(?= is)|compression:|partitionBy:)": r"\1",
    r"kafka\.sasl, kafka\.tls": "kafka.security.protocol, kafka.sasl.mechanism",
    r"kinesis\.endpoint and": "endpointUrl and",
    r"kinesis\.stream and": "streamName and",
    r"Raise kinesis\.fetchInterval, or add": "Add",
    r"kinesis\.credentialsSecret or workloadIdentity": "the options awsAccessKey and awsSecretKey",
    r"Set csv\.decimalMark to say.*?fraction": "Read the column as a STRING, and convert it",
    r"tls\.enabled to false": "the option sslmode to disable",
    r"tls\.caSecret or POSTGRES": "the variable POSTGRES",
    r"set watermark\.trustFutureTimes": "set spark.tailrace.watermark.trustFutureTimes to true",
    r" spec\.lateRows would save them\.": "",
    r"Name it in spec\.checkpoint\.fromSavepoint, and set a new": "Copy it with `tailrace "
    "savepoint restore` to a new",
    r"POSTGRES_USER and POSTGRES_PASSWORD, or credentialsSecret": "the options user and password",
    r"spec\.timeZone": "spark.sql.session.timeZone",
}


def in_sparks_terms(error: Exception) -> str:
    return str(error) if isinstance(error, UserCodeError) else _reworded(str(error))


def reword_warning(record: logging.LogRecord) -> bool:
    """A filter for the log."""
    if record.levelno == logging.WARNING:
        record.msg, record.args = _reworded(record.getMessage()), ()
    return True


def _reworded(message: str) -> str:
    for ours, theirs in _SPARKS_TERMS.items():
        message = re.sub(ours, theirs, message)
    return message
