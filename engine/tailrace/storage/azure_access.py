"""How to reach and log in to Azure Storage: from a job's settings, the manifest, or the variables.

A client is always told its login. With none it would ask the metadata service, and take on the
identity of the whole machine.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tailrace.errors import QueryError
from tailrace.spec.storage import Azure
from tailrace.storage import hadoop_logins
from tailrace.storage.environment import variables

_KEY_VARIABLES = ("AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_ACCESS_KEY")
_APPLICATION = ("tenant_id", "client_id")


@dataclass(frozen=True, kw_only=True)
class AzureAccess:
    settings: Azure = field(default_factory=Azure)
    in_pod: bool = False
    carried: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Variables. Empty in pods, which each have them, so that no key crosses the network."""
    hadoop: Mapping[str, str] = field(default_factory=dict, repr=False)
    """A job's `fs.*` settings."""

    def config(self, url: str) -> dict[str, Any]:
        """All of obstore's settings for the container that the URL is in."""
        container, _, host = url.split("/")[2].partition("@")
        account, given = host.partition(".")[0], _variables_for(host, variables(self.carried))
        login = hadoop_logins.azure(self.hadoop, container, host, given) or self._login(host, given)
        if "client_id" in login and (authority := given.get("AZURE_AUTHORITY_HOST")):
            login.setdefault("authority_host", authority.rstrip("/"))
        endpoint = self.settings.endpoint or given.get("AZURE_STORAGE_ENDPOINT")
        endpoint = endpoint or f"https://{host.replace('.dfs.', '.blob.')}"
        own = {"storage_account_name": account, "endpoint": endpoint.rstrip("/")}
        if metadata := given.get("AZURE_MSI_ENDPOINT"):
            own["msi_endpoint"] = metadata
        return {f"azure_{name}": value for name, value in (own | login).items()}

    def _login(self, host: str, given: Mapping[str, str]) -> dict[str, Any]:
        def named(*names: str) -> dict[str, str]:
            found = {name: given.get(f"AZURE_{name.upper()}", "") for name in names}
            return found if all(found.values()) else {}

        if self.settings.anonymous:
            return {"skip_signature": True}
        if self.settings.managed_identity:
            return hadoop_logins.MANAGED_IDENTITY | named("client_id")
        federated = named(*_APPLICATION, "federated_token_file")
        if self.settings.workload_identity and self.in_pod:
            if not federated:
                raise QueryError(
                    "spec.storage.azure.workloadIdentity is set, but the pod was given no "
                    "identity. Set spec.serviceAccountName to an account that has the annotation "
                    "azure.workload.identity/client-id."
                )
            return federated
        if key := next(filter(None, map(given.get, _KEY_VARIABLES)), None):
            return {"storage_account_key": key}
        if login := named("storage_sas_token") or named(*_APPLICATION, "client_secret"):
            return login
        ways = (
            "Set spec.storage.azure.credentialsSecret or workloadIdentity"
            if self.in_pod
            else "Set AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN or "
            "AZURE_STORAGE_CONNECTION_STRING, or AZURE_TENANT_ID, AZURE_CLIENT_ID and "
            "AZURE_CLIENT_SECRET"
        )
        raise QueryError(
            f"No key was found for the Azure account {host}. {ways}, or set "
            "spec.storage.azure.anonymous for a public container."
        )


def azure_access(settings: Azure, *, in_pod: bool, is_used: bool) -> AzureAccess:
    found = variables() if is_used and not in_pod else {}
    carried = {name: value for name, value in found.items() if name.startswith("AZURE_")}
    return AzureAccess(settings=settings, in_pod=in_pod, carried=carried)


def _variables_for(host: str, given: dict[str, str]) -> dict[str, str]:
    """A variable that ends in the account's name overrides the plain ones, and a connection string
    counts only for the account that it names."""
    account = host.partition(".")[0]
    end = f"_{account.upper()}"
    own = {n.removesuffix(end): v for n, v in given.items() if n.endswith(end)}
    own = {name: value for name, value in own.items() if name.startswith("AZURE_STORAGE_")}
    if own.keys() - {"AZURE_STORAGE_ENDPOINT"}:
        shared = ("AZURE_STORAGE_ENDPOINT", "AZURE_AUTHORITY_HOST", "AZURE_MSI_ENDPOINT")
        given = {name: given[name] for name in shared if name in given}
    given |= own
    pairs = (
        part.partition("=") for part in given.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";")
    )
    parts = {name.strip().lower(): value.strip() for name, _, value in pairs}
    is_for_it = (
        parts["accountname"] == account
        if "accountname" in parts
        else f"/{account}." in (endpoint := parts.get("blobendpoint", ""))
        or endpoint.rstrip("/").endswith(f"/{account}")
    )
    meanings = {
        "accountkey": "AZURE_STORAGE_KEY",
        "sharedaccesssignature": "AZURE_STORAGE_SAS_TOKEN",
        "blobendpoint": "AZURE_STORAGE_ENDPOINT",
    }
    implied = {meanings[name]: v for name, v in parts.items() if is_for_it and name in meanings}
    return implied | given
