"""A prefix in a bucket of Google Cloud Storage."""

from obstore.store import GCSStore as Bucket

from tailrace.storage.gcs_access import GcsAccess
from tailrace.storage.object_store import ObjectStore

_LASTING_FAULTS = {
    "NoSuchBucket": "the bucket does not exist. Create it, or correct the path",
    "InvalidBucketName": "the bucket's name is not valid. Correct the path",
    "UserProjectMissing": "the bucket makes its requester pay, which is not supported",
    "invalid_grant": "the login has expired. Run `gcloud auth application-default login`",
    "401 Unauthorized": "Google refused the key. Check that it has not been deleted or disabled",
    "403 Forbidden": "access was denied. Check the service account's role on the bucket",
}


class GcsStore(ObjectStore):
    client_kind = Bucket
    endpoint_field = "spec.storage.gcs.endpoint"
    lasting_faults = _LASTING_FAULTS
    deletes_in_a_request = 1

    def __init__(self, url: str, access: GcsAccess) -> None:
        config = access.config()
        super().__init__(url, url.split("/")[2], config["google_base_url"], config)
