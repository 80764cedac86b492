"""A prefix in a container of Azure Blob Storage or Data Lake Storage Gen2."""

import time
from contextlib import suppress

from obstore.store import AzureStore as Container

from tailrace.errors import Unavailable
from tailrace.storage.azure_access import AzureAccess
from tailrace.storage.object_store import ObjectStore
from tailrace.storage.store import FileStatus

_DENIED = "access was denied. Check the key or token, the identity's role and the firewall"
_LASTING_FAULTS = {
    "ContainerNotFound": "the container does not exist. Create it, or correct the path",
    "InvalidResourceName": "the container's name is not valid. Correct the path",
    "AuthenticationFailed": "the key or token is wrong, or has expired. Check it",
    "AADSTS": "Microsoft Entra refused the login. Check the tenant, the client and its secret",
    "PublicAccessNotPermitted": "the account allows no anonymous access. Give a key",
    "401 Unauthorized": _DENIED,
    "403 Forbidden": _DENIED,
}
_COPY_TAKES_S = 60


class AzureStore(ObjectStore):
    client_kind = Container
    endpoint_field = "spec.storage.azure.endpoint"
    lasting_faults = _LASTING_FAULTS
    deletes_in_a_request = 256

    def __init__(self, url: str, access: AzureAccess) -> None:
        container, config = url.split("/")[2].partition("@")[0], access.config(url)
        super().__init__(url, container, config["azure_endpoint"], config)

    def stat(self, key: str) -> FileStatus | None:
        """A hierarchical namespace, and Hadoop's WASB driver, show a folder as an empty blob."""
        if not (found := super().stat(key)) or found.size:
            return found
        with suppress(FileNotFoundError), self._calling("read", key) as path:
            notes = self._bucket.get(path, options={"head": True}).attributes
            return None if notes.get("hdi_isfolder") == "true" else found
        return None

    def _copy(self, path: str, new_path: str) -> None:
        """Azure may finish a copy later. The new blob is empty until then, and needs the old."""
        size, deadline = self._bucket.head(path)["size"], time.monotonic() + _COPY_TAKES_S
        self._bucket.copy(path, new_path)
        while self._bucket.head(new_path)["size"] != size:
            if time.monotonic() > deadline:
                raise Unavailable(f"Azure is still copying {path} in {self.url}.", self.url)
            time.sleep(0.2)
