"""Kinesis as a source."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from tailrace.spec import cel
from tailrace.spec.connectors.options import (
    RECORD_FORMATS,
    Declaration,
    Role,
    Secret,
    SourceOptions,
)
from tailrace.spec.durations import duration_s
from tailrace.spec.fields import Duration, ObjectName, matching
from tailrace.spec.storage import Endpoint

_SETTINGS = (
    *("REGION", "DEFAULT_REGION", "ENDPOINT_URL", "ENDPOINT_URL_KINESIS"),
    *("PROFILE", "CONFIG_FILE", "SHARED_CREDENTIALS_FILE"),
)


def _starting_position(value: Any) -> Any:
    if value in ("earliest", "latest"):
        return value
    with suppress(ValueError):
        if datetime.fromisoformat(str(value)).tzinfo:
            return str(value)
    raise ValueError("must be earliest, latest, or a time with a zone, like 2026-03-01T09:00:00Z.")


class KinesisSource(SourceOptions):
    formats = RECORD_FORMATS
    variable_prefix = "AWS"
    address_fields = {"region", "endpoint"}
    crd_fields = cel.CREDENTIALS | {"endpoint": cel.PATH}
    crd_rules = cel.url("endpoint")

    stream: Annotated[
        str,
        matching(
            r"(arn:aws[a-z-]*:kinesis:[a-z0-9-]+:[0-9]{12}:stream/)?[A-Za-z0-9_.-]{1,128}",
            "must be a stream's name or ARN.",
        ),
    ]
    """The stream's name, or its ARN."""
    region: Annotated[str | None, matching(r"[a-z0-9-]{1,63}", "must be like eu-west-1.")] = None
    """The stream's region. By default the ARN's, else `AWS_REGION`, else the AWS profile's
    region, else `us-east-1`."""
    endpoint: Endpoint = None
    """The server's URL. By default `AWS_ENDPOINT_URL_KINESIS` or `AWS_ENDPOINT_URL`, else AWS."""
    credentials_secret: ObjectName | None = None
    """The Secret with the keys `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and, if there is one,
    `AWS_SESSION_TOKEN`. By default, that of `spec.storage.s3`. `tailrace run` takes them from the
    AWS variables and files instead."""
    workload_identity: bool = False
    """Use the role of the pods' service account, by IRSA or EKS Pod Identity. `tailrace run` takes
    keys from the AWS variables and files instead."""
    starting_position: Annotated[str, BeforeValidator(_starting_position)] = "latest"
    """Where a new query begins: `earliest`, `latest`, or an arrival time such as
    `2026-03-01T09:00:00Z`. A restart continues from the checkpoint."""
    max_records_per_trigger: int | None = Field(default=None, ge=1)
    """The most records in one batch, counting an aggregated record as one. Batches are capped by
    size with or without it."""
    fetch_interval: Duration = "250ms"
    """The least time between two reads of a shard, up to `5s`. All consumers of a shard share 5
    reads a second."""
    fail_on_data_loss: bool = True
    """Stop if retention may have removed unread records, or the stream was created again. If
    false, reading goes on from the first record left, and the gaps are counted."""

    def secrets(self) -> dict[str, Secret]:
        keys = {
            name: Secret(self.credentials_secret, f"AWS_{name}", optional=name == "SESSION_TOKEN")
            for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")
        }
        # These are no secrets, but they too must reach the driver from whoever starts the query.
        return keys | {name: Secret(None, name) for name in _SETTINGS}

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        if self.workload_identity and self.credentials_secret:
            raise ValueError("takes workloadIdentity or credentialsSecret, not both.")
        if duration_s(self.fetch_interval) > 5:
            raise ValueError("fetchInterval must be 5s or less.")
        return self


CONNECTORS = [
    Declaration(name="kinesis", source=Role(KinesisSource, "Read a Kinesis data stream."))
]
