"""A job's logins for Hadoop's ABFS, WASB and GCS drivers, as obstore's settings."""

import json
import re
from collections.abc import Mapping
from typing import Any

from tailrace.errors import QueryError

MANAGED_IDENTITY = {"credential_type": "managed_identity"}
_FEDERATED_TOKEN = "/var/run/secrets/azure/tokens/azure-identity-token"


def azure(
    settings: Mapping[str, str], container: str, host: str, variables: Mapping[str, str]
) -> dict[str, Any]:
    """Empty if the job sets no login for this container."""
    hosts = (host, host.replace(".dfs.", ".blob."))
    ends = [*(f".{container}.{each}" for each in hosts), *(f".{each}" for each in hosts), ""]

    def get(name: str) -> str:
        return next(filter(None, (settings.get(f"fs.azure.{name}{end}") for end in ends)), "")

    def need(name: str, default: str = "") -> str:
        if not (value := get(name) or default):
            raise QueryError(f"The login for {host} needs the setting fs.azure.{name}.{host}.")
        return value

    kind, sas = get("account.auth.type").lower(), get("sas.fixed.token") or get("sas")
    provider = get("account.oauth.provider.type").rpartition(".")[2]
    if key := settings.get(f"fs.azure.account.key.{hosts[1]}"):  # WASB has no auth.type.
        return {"storage_account_key": key}
    if kind == "sas" or (sas and not kind):
        return {"storage_sas_token": sas or need("sas.fixed.token")}
    if kind in ("", "sharedkey"):
        if get("account.keyprovider").rpartition(".")[2] not in ("", "SimpleKeyProvider"):
            raise QueryError("fs.azure.account.keyprovider is not supported. Give the key itself.")
        return {"storage_account_key": key} if (key := get("account.key")) else {}
    client = get("account.oauth2.client.id")
    match kind, provider:
        case "oauth", "ClientCredsTokenProvider":
            url = need("account.oauth2.client.endpoint")
            if not (found := re.fullmatch(r"(https?://.+)/([^/]+)/oauth2(/v2\.0)?/token/?", url)):
                raise QueryError(
                    "fs.azure.account.oauth2.client.endpoint must be like "
                    "https://login.microsoftonline.com/TENANT/oauth2/token."
                )
            return {
                "authority_host": found[1],
                "tenant_id": found[2],
                "client_id": need("account.oauth2.client.id"),
                "client_secret": need("account.oauth2.client.secret"),
            }
        case "oauth", "WorkloadIdentityTokenProvider":
            file = variables.get("AZURE_FEDERATED_TOKEN_FILE", _FEDERATED_TOKEN)
            authority = get("account.oauth2.msi.authority").rstrip("/")
            return ({"authority_host": authority} if authority else {}) | {
                "tenant_id": need(
                    "account.oauth2.msi.tenant", variables.get("AZURE_TENANT_ID", "")
                ),
                "client_id": need("account.oauth2.client.id", variables.get("AZURE_CLIENT_ID", "")),
                "federated_token_file": need("account.oauth2.token.file", file),
            }
        case "oauth", "MsiTokenProvider":
            given = {"client_id": client, "msi_endpoint": get("account.oauth2.msi.endpoint")}
            return MANAGED_IDENTITY | {name: v for name, v in given.items() if v}
    raise QueryError(
        f"The login that fs.azure.account.auth.type sets for {host} is not supported. Use "
        "SharedKey, SAS with a fixed token, or OAuth with ClientCredsTokenProvider, "
        "WorkloadIdentityTokenProvider or MsiTokenProvider."
    )


def gcs(settings: Mapping[str, str]) -> dict[str, Any] | None:
    """None if the job sets no login, and empty if it chooses the metadata server."""

    def get(name: str) -> str:
        return settings.get(f"fs.gs.{name}") or settings.get(f"google.cloud.{name}") or ""

    for name in ("auth.impersonation.service.account", "encryption.key", "proxy.address"):
        if get(name):
            raise QueryError(f"fs.gs.{name} is not supported. Remove the setting.")
    kind = get("auth.type").upper()
    if kind == "UNAUTHENTICATED" or get("auth.null.enable").lower() == "true":
        return {"skip_signature": True}
    if kind == "COMPUTE_ENGINE":
        return {}
    if kind not in ("", "APPLICATION_DEFAULT", "SERVICE_ACCOUNT_JSON_KEYFILE") or get(
        "auth.service.account.keyfile"
    ):
        raise QueryError(
            "The login that fs.gs.auth.* sets is not supported. Name a JSON key in "
            "fs.gs.auth.service.account.json.keyfile, or set fs.gs.auth.type to "
            "APPLICATION_DEFAULT, COMPUTE_ENGINE or UNAUTHENTICATED."
        )
    if kind != "APPLICATION_DEFAULT" and (file := get("auth.service.account.json.keyfile")):
        return {"application_credentials": file}
    if key := get("auth.service.account.private.key"):
        parts = {
            "private_key": key.replace("\\n", "\n"),
            "private_key_id": get("auth.service.account.private.key.id"),
            "client_email": get("auth.service.account.email"),
        }
        return {"service_account_key": json.dumps(parts)}
    return None
