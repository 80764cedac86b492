"""The AWS identity with which a catalog is called. It is the one that reaches the table's files."""

from typing import Any

from tailrace.connectors.aws import aws_session, use_workload_identity
from tailrace.connectors.iceberg.address import Address
from tailrace.errors import QueryError
from tailrace.storage.credentials import AwsEnvironment


def session_for(address: Address, region: str | None = None) -> Any:
    storage, aws = address.storage, AwsEnvironment()
    settings = storage.s3.settings if storage.s3 else storage.s3_settings
    named = region or address.catalog.properties.get("client.region") or settings.region
    session = aws_session(named or aws.region())
    carried = storage.s3.carried if storage.s3 else None
    own = address.aws_keys() or (carried if carried and "access_key_id" in carried else None)
    if not own and settings.workload_identity and storage.in_pod:
        use_workload_identity(session, aws, "spec.storage.s3")
    elif (keys := own or aws.keys()) and "secret_access_key" in keys:
        names = ("access_key_id", "secret_access_key", "session_token")
        session.set_credentials(*map(keys.get, names))
    else:
        raise QueryError(
            "The Iceberg catalog is in AWS, but no keys were found. Set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or on Kubernetes, spec.storage.s3.credentialsSecret or "
            "workloadIdentity."
        )
    return session
