"""Kinesis, by the options of AWS's and of Databricks' connectors, and Flume."""

from tailrace.spark.connect.formats import FORMATS, Fields, Format, Read

_POSITIONS = {"trim_horizon": "earliest", "earliest": "earliest", "latest": "latest"}
_KEYS = {
    "ACCESS_KEY_ID": "awsAccessKey",
    "SECRET_ACCESS_KEY": "awsSecretKey",
    "SESSION_TOKEN": "awsSessionToken",
}


def _kinesis(read: Read) -> Fields:
    read.require_plain_stream()
    options = read.options
    stream = options.need("streamName", "kinesis.streamName")
    start = (
        options.take("initialPosition", "kinesis.startingPosition", "startingPosition") or "latest"
    )
    fields = {
        "stream": stream,
        "region": options.take("region", "kinesis.region"),
        "endpoint": options.take("endpoint", "endpointUrl", "kinesis.endpointUrl"),
        "startingPosition": _POSITIONS.get(start.lower(), start.removeprefix("AT_TIMESTAMP ")),
        "failOnDataLoss": options.take("failOnDataLoss", "kinesis.failOnDataLoss") or True,
    }
    read.secrets.update(options.same(ACCESS_KEY_ID="awsAccessKeyId") | options.same(**_KEYS))
    options.only(**{"kinesis.consumerType": "GetRecords", "consumerMode": "polling"})
    options.refuse("roleArn", "kinesis.stsRoleArn", "kinesis.credentialProviderClass")
    options.refuse("awsSTSRoleARN", "serviceCredential")
    stream_column = "streamName" if options.format_name == "aws-kinesis" else "stream"
    name = stream.rpartition("/")[2].encode().hex()
    read.columns.extend(
        [
            "value AS data",
            f"string(X'{name}') AS {stream_column}",
            "shard_id AS shardId",
            "partition_key AS partitionKey",
            "sequence_number AS sequenceNumber",
            "arrival_time AS approximateArrivalTimestamp",
        ]
    )
    fields |= options.same("maxRecordsPerTrigger", "fetchInterval")
    return {"kinesis": fields, "format": "binary"}


def _flume(read: Read) -> Fields:
    read.require_plain_stream()
    read.columns.extend(["headers", "value AS body"])
    return {"flume": read.options.same("host", "port"), "format": "binary"}


FORMATS["kinesis"] = FORMATS["aws-kinesis"] = Format(read=_kinesis)
FORMATS["flume"] = Format(read=_flume)
