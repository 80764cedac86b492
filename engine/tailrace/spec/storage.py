"""How to reach object stores."""

from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, model_validator
from pydantic.alias_generators import to_camel

from tailrace.spec import cel
from tailrace.spec.fields import Model, ObjectName, matching, no_password

Endpoint = Annotated[
    str | None,
    AfterValidator(no_password),
    matching(r"https?://[^\s?]+", "must start with http:// or https://, and have no ? part."),
]


class S3(Model):
    endpoint: Endpoint = None
    """The server's URL, for MinIO and the like. By default `AWS_ENDPOINT_URL`, else AWS."""
    region: str | None = None
    """By default `AWS_REGION`, else the AWS profile's region, else `us-east-1`."""
    credentials_secret: ObjectName | None = None
    """The Secret with the keys `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and, if there is one,
    `AWS_SESSION_TOKEN`. `tailrace run` takes them from the AWS variables and files instead."""
    workload_identity: bool = False
    """Use the role of the pods' service account, by IRSA or EKS Pod Identity. `tailrace run` takes
    keys from the AWS variables and files instead."""
    anonymous: bool = False
    """Send unsigned requests, for public buckets."""

    @model_validator(mode="after")
    def _one_identity(self) -> Self:
        if self.workload_identity and (self.credentials_secret or self.anonymous):
            raise ValueError("workloadIdentity goes with neither credentialsSecret nor anonymous.")
        return self


def _crd_rules(own_identity: str) -> list[cel.Schema]:
    tests = ("has(self.credentialsSecret)", "self.workloadIdentity", f"self.{own_identity}")
    count = " + ".join(f"({test} ? 1 : 0)" for test in (*tests, "self.anonymous"))
    return [*cel.url("endpoint"), cel.rule(f"{count} <= 1", _at_most_one(own_identity))]


def _at_most_one(own_identity: str) -> str:
    return f"takes at most one of credentialsSecret, workloadIdentity, {own_identity}, anonymous"


class _Cloud(Model):
    machines_identity: ClassVar[str]
    """The field that chooses the identity of the machine."""
    crd_fields = cel.CREDENTIALS | {"endpoint": cel.PATH}

    @model_validator(mode="after")
    def _one_identity(self) -> Self:
        names = ("credentials_secret", "workload_identity", self.machines_identity, "anonymous")
        if sum(bool(getattr(self, name)) for name in names) > 1:
            raise ValueError(f"{_at_most_one(to_camel(self.machines_identity))}.")
        return self


class Azure(_Cloud):
    machines_identity = "managed_identity"
    crd_rules = _crd_rules("managedIdentity")

    endpoint: Endpoint = None
    """The URL of the account's blob service, for Azurite or a private endpoint. By default
    `AZURE_STORAGE_ENDPOINT`, else the connection string's, else the account that a path names."""
    credentials_secret: ObjectName | None = None
    """The Secret with one of the keys `AZURE_STORAGE_KEY`, `AZURE_STORAGE_SAS_TOKEN` and
    `AZURE_STORAGE_CONNECTION_STRING`, or with `AZURE_TENANT_ID`, `AZURE_CLIENT_ID` and
    `AZURE_CLIENT_SECRET`. `tailrace run` takes the variables of those names instead."""
    workload_identity: bool = False
    """Use the identity of the pods' service account, by Microsoft Entra Workload ID. `tailrace run`
    takes the Azure variables instead."""
    managed_identity: bool = False
    """Ask the metadata service for the machine's identity. `AZURE_CLIENT_ID` picks among
    several."""
    anonymous: bool = False
    """Send unsigned requests, for public containers."""


class Gcs(_Cloud):
    machines_identity = "attached_service_account"
    crd_rules = _crd_rules("attachedServiceAccount")

    endpoint: Endpoint = None
    """The URL of the XML API, for a private endpoint. By default Google's."""
    credentials_secret: ObjectName | None = None
    """The Secret whose key `GOOGLE_SERVICE_ACCOUNT_KEY` holds a service account's JSON key.
    `tailrace run` takes that variable, or the Application Default Credentials file, instead."""
    workload_identity: bool = False
    """Use the pods' service account, by Workload Identity Federation for GKE, which answers at the
    metadata server. `tailrace run` takes a key instead."""
    attached_service_account: bool = False
    """Ask the metadata server for the machine's service account, also outside a pod."""
    anonymous: bool = False
    """Send unsigned requests, for public buckets."""


class Storage(Model):
    s3: S3 = S3()
    """How to reach every `s3://` path of the query."""
    azure: Azure = Azure()
    """How to reach every `abfss://` and `wasbs://` path of the query."""
    gcs: Gcs = Gcs()
    """How to reach every `gs://` path of the query."""
