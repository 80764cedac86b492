"""Clients that sign with keys that we found, and never ask the cloud's metadata address."""

import os
from typing import Any

from botocore.config import Config
from botocore.exceptions import BotoCoreError

from tailrace.connectors.aws import aws_session, use_workload_identity
from tailrace.errors import QueryError
from tailrace.spec.connectors.kinesis import KinesisSource
from tailrace.spec.pod_api import POD_IP_VARIABLE
from tailrace.storage import Storage
from tailrace.storage.credentials import AwsEnvironment

CONNECTIONS = 32


def make_clients(name: str, options: KinesisSource, storage: Storage) -> tuple[Any, Any]:
    """Two clients: one that retries, and one that leaves retrying to its caller."""
    aws, in_pod = AwsEnvironment(storage.secrets), POD_IP_VARIABLE in os.environ
    arn_region = options.stream.split(":")[3] if ":" in options.stream else None
    region = options.region or arn_region or aws.region()
    try:
        session = aws_session(region)
        if options.workload_identity and in_pod:
            use_workload_identity(session, aws, "kinesis")
        elif keys := aws.keys(name):
            session.set_credentials(*keys.values())
        else:
            ways = (
                "Set kinesis.credentialsSecret or workloadIdentity"
                if in_pod
                else "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use ~/.aws/credentials"
            )
            raise QueryError(f"Source {name} reads Kinesis, but no keys were found. {ways}.")
        patient, hasty = (
            session.create_client(
                "kinesis",
                endpoint_url=options.endpoint or aws.endpoint("kinesis"),
                config=Config(
                    connect_timeout=3,
                    read_timeout=15,
                    max_pool_connections=CONNECTIONS,
                    retries={"mode": "standard", "total_max_attempts": attempts},
                ),
            )
            for attempts in (3, 1)
        )
    except (BotoCoreError, ValueError) as error:
        raise QueryError(
            f"The AWS settings for source {name} cannot be used ({type(error).__name__}). Check "
            "its endpoint and region, and the AWS variables and files."
        ) from None
    return patient, hasty
