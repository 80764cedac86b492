"""`KinesisUtils` and `FlumeUtils`, as PySpark has or had them."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tailrace.errors import Refused
from tailrace.spark.dstream.inputs import utf8_decoder
from tailrace.spark.dstream.rdd.file_inputs import rows_of
from tailrace.spark.dstream.rdd.steps import Function

if TYPE_CHECKING:
    from tailrace.spark.dstream.stream import DStream
    from tailrace.spark.dstream.streaming_context import StreamingContext


class InitialPositionInStream:
    LATEST, TRIM_HORIZON = range(2)


class MetricsLevel:
    DETAILED, SUMMARY, NONE = range(3)


class KinesisUtils:
    @staticmethod
    def createStream(
        ssc: "StreamingContext",
        kinesisAppName: str,
        streamName: str,
        endpointUrl: str | None,
        regionName: str | None,
        initialPositionInStream: int,
        checkpointInterval: float,
        metricsLevel: int = MetricsLevel.DETAILED,
        storageLevel: Any = None,
        awsAccessKeyId: str | None = None,
        awsSecretKey: str | None = None,
        decoder: Function = utf8_decoder,
        stsAssumeRoleArn: str | None = None,
        stsSessionName: str | None = None,
        stsExternalId: str | None = None,
    ) -> "DStream[Any]":
        """Positions are kept in the checkpoint, not in DynamoDB."""
        if stsAssumeRoleArn or stsSessionName or stsExternalId:
            raise Refused("stsAssumeRoleArn is not supported. Give keys that may read the stream.")
        if endpointUrl and "://" not in endpointUrl:
            endpointUrl = f"https://{endpointUrl}"
        options = {"stream": streamName, "region": regionName, "endpoint": endpointUrl}
        options["startingPosition"] = ("latest", "earliest")[initialPositionInStream]
        keys = {"AWS_ACCESS_KEY_ID": awsAccessKeyId, "AWS_SECRET_ACCESS_KEY": awsSecretKey}
        return ssc.add_input(
            {"kinesis": options, "format": "binary"}, secrets={k: v for k, v in keys.items() if v}
        ).map(decoder)


class FlumeUtils:
    @staticmethod
    def createStream(
        ssc: "StreamingContext",
        hostname: str,
        port: int,
        storageLevel: Any = None,
        enableDecompression: bool = False,
        bodyDecoder: Function = utf8_decoder,
    ) -> "DStream[Any]":
        return ssc.add_input(
            {"flume": {"host": hostname, "port": port}, "format": "binary"},
            records=partial(_events, bodyDecoder),
            metadata=["headers"],
        )

    @staticmethod
    def createPollingStream(*args: Any, **named: Any) -> None:
        raise Refused(
            "createPollingStream needs Spark's own sink inside Flume. Use an Avro sink and "
            "FlumeUtils.createStream."
        )


def _events(decode: Function, table: pa.Table) -> Iterable[Any]:
    for body, headers in rows_of(table):
        yield dict(headers), decode(body)
