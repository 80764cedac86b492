"""Rewords errors and warnings for a job, with Spark's options in place of a manifest's fields."""

import logging

from tailrace.errors import Message, QueryError, UserCodeError

OPTIONS = {
    "csv.header": "the option header",
    "files.compression": "compression",
    "files.partitionBy": "partitionBy",
    "json.multiLine": "the option multiLine",
    "kafka.topic": "the option topic",
    "spec.checkpoint.location": "checkpointLocation",
    "spec.checkpoint.renamedFrom": "the writer's option renamedFrom",
    "spec.outputMode": "outputMode",
    "spec.state.memoryBudget": "spark.tailrace.state.memoryBudget",
    "spec.storage.azure.endpoint": "AZURE_STORAGE_ENDPOINT",
    "spec.storage.gcs.endpoint": "fs.gs.storage.root.url",
    "spec.storage.s3.endpoint": "fs.s3a.endpoint",
    "spec.storage.s3.region": "fs.s3a.endpoint.region",
    "spec.timeParserPolicy": "spark.sql.legacy.timeParserPolicy",
    "spec.timeZone": "spark.sql.session.timeZone",
}
"""By a field's path, the option that takes the same values."""

ADVICE = {
    'set spec.sparkVersion to "3.5"': "set spark.sql.ansi.enabled to false, or start Tailrace with "
    "--spark-version 3.5",
    "files.failOnDataLoss to false": "ignoreMissingFiles to true",
    "kinesis.credentialsSecret or workloadIdentity": "the options awsAccessKey and awsSecretKey",
    "Name it in spec.checkpoint.fromSavepoint, and set a new": "Copy it with `tailrace savepoint "
    "restore` to a new",
    "MYSQL_USER and MYSQL_PASSWORD, or credentialsSecret": "the options user and password",
    "onBadRecord to deadLetter to set such records aside": "mode to PERMISSIVE or DROPMALFORMED",
    "onBadRecord to permissive": "mode to PERMISSIVE",
    "POSTGRES_USER and POSTGRES_PASSWORD, or credentialsSecret": "the options user and password",
    "Set csv.decimalMark to say which mark starts a fraction": "Read it as a STRING",
    "spec.lateRows would save them": "They are not saved",
    "spec.storage.azure.anonymous for a public container": "fs.azure.account.key.HOST",
    "spec.storage.gcs.anonymous": "fs.gs.auth.type to UNAUTHENTICATED",
    "spec.storage.s3.anonymous": "fs.s3a.aws.credentials.provider to "
    "org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider",
    "the manifest's folder": "the job's working folder",
    "tls.caSecret or MYSQL_CA_CERT": "the option serverSslCert, or set sslMode to REQUIRED",
    "tls.caSecret or POSTGRES_CA_CERT": "the option sslrootcert, or set sslmode to require",
    "tls.enabled to false": "the option sslmode to disable",
    "watermark.trustFutureTimes": "spark.tailrace.watermark.trustFutureTimes to true",
    "zeroDatesAsNull to true": "zeroDateTimeBehavior to CONVERT_TO_NULL",
}
"""Where a job has no such option, or gives it other values."""

_NAMES = OPTIONS | ADVICE | {"spec.sql": ""}


def reword_error(error: Exception) -> str:
    is_ours = isinstance(error, QueryError) and not isinstance(error, UserCodeError)
    return Message.of(error).in_terms_of(_NAMES) if is_ours else str(error)


def reword_warning(record: logging.LogRecord) -> bool:
    """A filter for the log."""
    if record.levelno == logging.WARNING:
        record.msg, record.args = Message(record.getMessage()).in_terms_of(_NAMES), ()
    return True
