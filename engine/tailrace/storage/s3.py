"""A prefix in an S3 bucket."""

from obstore.store import S3Store as Bucket

from tailrace.storage.credentials import S3Access
from tailrace.storage.object_store import ObjectStore

_LASTING_FAULTS = {
    "NoSuchBucket": "the bucket does not exist. Create it, or correct the path",
    "InvalidBucketName": "the bucket's name is not valid. Correct the path",
    "InvalidAccessKeyId": "the server does not know the access key. Check the AWS keys",
    "SignatureDoesNotMatch": "the secret key is wrong. Check the AWS keys",
    "ExpiredToken": "the AWS session has expired. Renew the keys and run again",
    "AccessDenied": "access was denied. Check the keys and the bucket's policy",
    "403 Forbidden": "access was denied. Check the keys and the bucket's policy",
    "incorrectly configured region": "it is in another region. Set spec.storage.s3.region",
}


class S3Store(ObjectStore):
    client_kind = Bucket
    endpoint_field = "spec.storage.s3.endpoint"
    lasting_faults = _LASTING_FAULTS
    deletes_in_a_request = 1000

    def __init__(self, url: str, access: S3Access) -> None:
        bucket, server = url.split("/")[2], access.endpoint or f"AWS {access.region}"
        super().__init__(url, bucket, server, access.config(bucket))
