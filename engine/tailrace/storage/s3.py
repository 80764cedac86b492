"""A prefix in an S3 bucket, through obstore."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import lru_cache
from typing import Any, cast

from obstore import exceptions
from obstore.store import S3Store as Bucket

from tailrace.errors import BadInput, QueryError, Unavailable, excerpt
from tailrace.storage.credentials import S3Access, without_other_keys
from tailrace.storage.store import Enter, FileStatus

_CREATE_TRIES = 5
_ODD_KEY = re.compile(
    r'(?s)Path "(.*?)"(?: contained empty path segment|: Encountered illegal character)'
)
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


@lru_cache(64)
def _client(bucket: str, **config: Any) -> Bucket:
    """Cached, because a new client loads certificates, connects, and may have to fetch keys."""
    with without_other_keys(config):
        return Bucket(
            bucket,
            config=cast(Any, config),
            client_options={"allow_http": True, "connect_timeout": "3s", "timeout": "60s"},
            # The default would be silent for minutes. The batch loop retries, and says so.
            retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=5)},
        )


class S3Store:
    is_remote = is_object_store = True

    def __init__(self, url: str, access: S3Access) -> None:
        self.url = url
        self._server = re.sub(r"//.*@", "//", access.endpoint or f"AWS {access.region}")
        bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._bucket = _client(bucket, **access.config(bucket))

    def exists(self) -> bool:
        self.entries("_probe")  # Fails if the bucket is missing or closed to us.
        return True

    def get(self, key: str) -> bytes:
        with self._calling("read", key) as path:
            return self._bucket.get(path).bytes().to_bytes()

    def get_range(self, key: str, start: int, end: int) -> bytes:
        with self._calling("read", key) as path:
            try:
                return self._bucket.get_range(path, start=start, end=end).to_bytes()
            except (exceptions.GenericError, ValueError) as error:
                if start >= end or "InvalidRange" in str(error):
                    return b""
                raise

    def put(self, key: str, data: bytes | memoryview) -> None:
        with self._calling("write", key) as path:
            self._bucket.put(path, data, use_multipart=False)

    def create(self, key: str, data: bytes) -> bool:
        """Reads back after any error, and lets the content decide.

        A conflict may come from our own retried write, and a timeout may hide a success.
        """
        with self._calling("write", key) as path:
            for tries_left in reversed(range(_CREATE_TRIES)):
                try:
                    self._bucket.put(path, data, mode="create")
                    break
                except (exceptions.AlreadyExistsError, exceptions.GenericError):
                    with suppress(FileNotFoundError):
                        return self.get(key) == data
                    if not tries_left:
                        raise
        return True

    def move(self, key: str, new_key: str) -> None:
        with suppress(FileNotFoundError), self._calling("write", new_key) as path:
            self._bucket.copy(self._prefix + key, path)
            with suppress(QueryError):
                self.delete([key])

    def delete(self, keys: Iterable[str]) -> None:
        if paths := [self._prefix + key for key in keys]:
            with suppress(FileNotFoundError), self._calling("delete from", ""):
                self._bucket.delete(paths)

    def stat(self, key: str) -> FileStatus | None:
        with suppress(FileNotFoundError), self._calling("read", key) as path:
            return self._entry(self._bucket.head(path))
        return None

    def birth(self, key: str) -> str:
        return ""

    def is_open(self, entry: FileStatus) -> bool | None:
        return False

    def entries(self, folder: str = "", enter: Enter | None = None) -> list[FileStatus]:
        with self._calling("list", folder) as path:
            listed = self._bucket.list(path or None).collect()
        # Consoles and Hadoop mark a folder with an empty object. obstore drops its final slash.
        empty = {meta["path"] for meta in listed if not meta["size"]}
        markers = {path.rstrip("/"), *(name for name in empty if name.endswith("_$folder$"))}
        if empty:
            markers |= empty & _folders(meta["path"] for meta in listed)
        return [self._entry(meta) for meta in listed if meta["path"] not in markers]

    def _entry(self, meta: Any) -> FileStatus:
        key = meta["path"].removeprefix(self._prefix)
        version = f"{meta['size']}:{meta['e_tag']}"
        return FileStatus(key, meta["size"], meta["last_modified"].timestamp(), version)

    @contextmanager
    def _calling(self, verb: str, key: str) -> Iterator[str]:
        try:
            yield self._prefix + key
        except (exceptions.BaseError, FileNotFoundError, ValueError) as error:
            attempt = f"Cannot {verb} {self.url}/{key} at {self._server}"
            if "InvalidObjectState" in str(error):
                raise BadInput(
                    f"{attempt}: it is archived, as in Glacier. Restore it, or move it away."
                ) from None
            if odd := _ODD_KEY.search(str(error)):
                raise QueryError(
                    f"{attempt}: the key {excerpt(odd[1], 300)} has //, a part that is . or .., or "
                    "a control character, which Tailrace cannot address. Rename or remove it."
                ) from None
            for sign, advice in _LASTING_FAULTS.items():
                if sign in str(error):
                    raise QueryError(f"{attempt}: {advice}.") from None
            if isinstance(error, FileNotFoundError):
                raise
            raise Unavailable(
                f"{attempt}: {_cause(str(error))}. Check that the server is up and that "
                "spec.storage.s3.endpoint is right.",
                self.url,
            ) from None


def _folders(keys: Iterable[str]) -> set[str]:
    found, level = set[str](), set(keys)
    while level := {key.rpartition("/")[0] for key in level} - found:
        found |= level
    return found


def _cause(message: str) -> str:
    """The gist of obstore's message, which goes on to dump its whole error chain."""
    detail = re.search(r'<Code>(\w+)</Code>|message: "([^"]+)"|(TimedOut|timed out)', message)
    return next(filter(None, detail.groups())) if detail else message.partition("\n")[0][:200]
