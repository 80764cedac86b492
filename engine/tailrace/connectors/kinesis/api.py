"""Calls to one stream, with their failures in Tailrace's terms."""

import json
import re
import time
from binascii import a2b_base64
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from tailrace.checkpoint.records import Json
from tailrace.connectors.kinesis.session import make_clients
from tailrace.errors import QueryError, Unavailable
from tailrace.spec.connectors.kinesis import KinesisSource
from tailrace.storage import Storage

_LASTING_FAULTS = {
    "UnrecognizedClient|InvalidClientTokenId": "the access key is not known. Check the AWS keys",
    "InvalidSignature|IncompleteSignature": "the signature is wrong. Check the keys and the clock",
    "ExpiredToken": "the AWS session has expired. Renew the keys and run again",
    "AccessDenied": "access was denied. Allow kinesis:DescribeStreamSummary, ListShards, "
    "GetShardIterator and GetRecords",
    "KMS(?!Throttling)": "its KMS key cannot be used. Enable the key, and allow kms:Decrypt",
}
_THROTTLING = "ProvisionedThroughputExceeded|LimitExceeded|KMSThrottling|Throttling"


class Throttled(Unavailable):
    pass


class IteratorExpired(Unavailable):
    pass


@dataclass(frozen=True)
class ListedShard:
    parents: tuple[str, ...]
    last_sequence: str | None
    """None while it is open."""
    hash_keys: range = range(2**128)


def _parse_records(response_dict: Json, customized_response_dict: Json, **_: Any) -> None:
    """Replaces botocore's parser, which would be most of a record's cost. Times stay in seconds."""
    if response_dict["status_code"] == 200:
        customized_response_dict.update(json.loads(response_dict["body"]))
        response_dict["body"] = b"{}"
        for record in customized_response_dict["Records"]:
            record["Data"] = a2b_base64(record["Data"])


class KinesisApi:
    def __init__(self, name: str, options: KinesisSource, storage: Storage) -> None:
        self._control, self._data = make_clients(name, options, storage)
        self._data.meta.events.register("before-parse.kinesis.GetRecords", _parse_records)
        self._arn = {"StreamARN": options.stream} if ":" in options.stream else {}
        self._stream = self._arn or {"StreamName": options.stream}
        server = re.sub(r"//.*@", "//", self._data.meta.endpoint_url)
        self.title = f"the Kinesis stream {options.stream} at {server}"
        self.describe()

    def now_s(self) -> float:
        """The server's time, to within a second."""
        return time.time() + self._clock_offset_s

    def describe(self) -> None:
        asked = time.time()
        with self._calling(is_about_stream=True):
            reply = self._control.describe_stream_summary(**self._stream)
        summary, now = reply["StreamDescriptionSummary"], time.time()
        self.created_s: float = summary["StreamCreationTimestamp"].timestamp()
        self.retention_s: int = summary["RetentionPeriodHours"] * 3600
        date = reply["ResponseMetadata"]["HTTPHeaders"].get("date")
        second = parsedate_to_datetime(date).timestamp() if date else now
        self._clock_offset_s = 0.0 if asked - 2 < second <= now else second - now

    def shards(self) -> dict[str, ListedShard]:
        found, request = {}, self._stream
        while True:
            with self._calling(is_about_stream=True):
                page = self._control.list_shards(**request)
            for shard in page["Shards"]:
                parents = (shard.get("ParentShardId"), shard.get("AdjacentParentShardId"))
                last = shard["SequenceNumberRange"].get("EndingSequenceNumber")
                low, high = (
                    int(shard["HashKeyRange"][f"{e}HashKey"]) for e in ("Starting", "Ending")
                )
                keys = range(low, high + 1)
                found[shard["ShardId"]] = ListedShard(tuple(filter(None, parents)), last, keys)
            if not page.get("NextToken"):
                return found
            # Kinesis rejects a stream name together with a token.
            request = {**self._arn, "NextToken": page["NextToken"]}

    def iterator(self, shard: str, kind: str, **where: Any) -> str:
        with self._calling():
            reply = self._data.get_shard_iterator(
                **self._stream, ShardId=shard, ShardIteratorType=kind, **where
            )
        return str(reply["ShardIterator"])

    def records(self, iterator: str, limit: int) -> Json:
        with self._calling():
            return dict(self._data.get_records(**self._arn, ShardIterator=iterator, Limit=limit))

    @contextmanager
    def _calling(self, *, is_about_stream: bool = False) -> Iterator[None]:
        # Only the kind of error is shown. A message may quote the request, with its session token.
        attempt = f"Cannot read {self.title}"
        try:
            yield
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code") or "an error"
            for codes, advice in _LASTING_FAULTS.items():
                if re.match(codes, code):
                    raise QueryError(f"{attempt}: {advice}.") from None
            if code == "ResourceNotFoundException" and is_about_stream:
                raise QueryError(
                    f"{attempt}: it does not exist in {self._data.meta.region_name}. Create it, "
                    "or correct the source's stream and region."
                ) from None
            kind = IteratorExpired if code == "ExpiredIteratorException" else Unavailable
            kind = Throttled if re.match(_THROTTLING, code) else kind
            raise kind(f"{attempt}: it answered with {code}.") from None
        except BotoCoreError as error:
            raise Unavailable(
                f"{attempt}: {type(error).__name__}. Check the network, and the source's endpoint "
                "and region."
            ) from None
