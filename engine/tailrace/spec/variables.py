"""The variables that carry secrets. The operator sets them, and the engine reads them."""

from typing import NamedTuple

from tailrace.spec.connectors.options import ConnectorOptions
from tailrace.spec.manifest import Spec

S3_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
S3_SESSION_TOKEN = "AWS_SESSION_TOKEN"
AZURE_KEYS = (
    *("AZURE_STORAGE_KEY", "AZURE_STORAGE_SAS_TOKEN", "AZURE_STORAGE_CONNECTION_STRING"),
    *("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET"),
)
GCS_KEY = "GOOGLE_SERVICE_ACCOUNT_KEY"


class SecretVariable(NamedTuple):
    name: str
    secret: str
    key: str
    optional: bool = False


def variables_for(options: ConnectorOptions, setting: str, owner: str) -> tuple[str, str]:
    """The variable for one source or sink, and the one that serves all of its kind."""
    general = f"{options.variable_prefix}_{setting}"
    return f"{general}_{owner.upper()}", general


def connector_variables(spec: Spec) -> list[str]:
    return [
        variable
        for owner, options in spec.connections()
        for setting in options.secrets()
        for variable in variables_for(options, setting, owner)
    ]


def secret_variables(spec: Spec) -> list[SecretVariable]:
    found = []
    if secret := spec.storage.s3.credentials_secret:
        found += [SecretVariable(name, secret, name) for name in S3_KEYS]
        found.append(SecretVariable(S3_SESSION_TOKEN, secret, S3_SESSION_TOKEN, optional=True))
    if secret := spec.storage.azure.credentials_secret:
        found += [SecretVariable(name, secret, name, optional=True) for name in AZURE_KEYS]
    if secret := spec.storage.gcs.credentials_secret:
        found.append(SecretVariable(GCS_KEY, secret, GCS_KEY))
    for owner, options in spec.connections():
        for setting, each in options.secrets().items():
            if each.secret:
                variable = variables_for(options, setting, owner)[0]
                found.append(SecretVariable(variable, each.secret, each.key, each.optional))
    return found
