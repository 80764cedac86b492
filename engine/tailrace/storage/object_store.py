"""A prefix in a cloud's bucket, through obstore. Each cloud adds its client and its errors."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import lru_cache
from typing import Any, ClassVar, cast

from obstore import exceptions

from tailrace.errors import BadInput, QueryError, Unavailable, excerpt
from tailrace.storage.concurrency import map_concurrently
from tailrace.storage.environment import without_other_keys
from tailrace.storage.store import Enter, FileStatus

_CREATE_TRIES = 5
_ODD_KEY = re.compile(
    r'(?s)Path "(.*?)"(?: contained empty path segment|: Encountered illegal character)'
)


@lru_cache(64)
def _client(kind: Any, bucket: str, **config: Any) -> Any:
    """Cached, because a new client loads certificates, connects, and may have to fetch keys."""
    with without_other_keys(config):
        return kind(
            bucket,
            config=config,
            client_options={"allow_http": True, "connect_timeout": "3s", "timeout": "60s"},
            # The default would be silent for minutes. The batch loop retries, and says so.
            retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=5)},
        )


class ObjectStore:
    is_remote = is_object_store = True
    client_kind: ClassVar[type]
    endpoint_field: ClassVar[str]
    lasting_faults: ClassVar[Mapping[str, str]]
    """By a sign in the server's answer, what is wrong and what to do."""
    deletes_in_a_request: ClassVar[int]

    def __init__(self, url: str, bucket: str, server: str, config: Mapping[str, Any]) -> None:
        self.url, self._server = url, re.sub(r"//.*@", "//", server)
        self._prefix = "".join(f"{name}/" for name in url.split("/")[3:])
        try:
            self._bucket = _client(self.client_kind, bucket, **config)
        except exceptions.BaseError:
            # The library's own message may quote the key.
            raise QueryError(f"Cannot open {url}: the key is not well formed. Check it.") from None

    def exists(self) -> bool:
        self.entries("_probe")  # Fails if the bucket is missing or closed to us.
        return True

    def get(self, key: str) -> bytes:
        with self._calling("read", key) as path:
            return cast(bytes, self._bucket.get(path).bytes().to_bytes())

    def get_range(self, key: str, start: int, end: int) -> bytes:
        with self._calling("read", key) as path:
            try:
                return cast(bytes, self._bucket.get_range(path, start=start, end=end).to_bytes())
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
            self._copy(self._prefix + key, path)
            with suppress(QueryError):
                self.delete([key])

    def delete(self, keys: Iterable[str]) -> None:
        # obstore gives up at a missing key, so each call holds only what one request takes.
        def delete_some(paths: list[str]) -> None:
            with suppress(FileNotFoundError), self._calling("delete from", ""):
                self._bucket.delete(paths)

        paths, most = [self._prefix + key for key in keys], self.deletes_in_a_request
        requests = (paths[start : start + most] for start in range(0, len(paths), most))
        map_concurrently(delete_some, requests, is_remote=True)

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

    def folders(self, folder: str) -> list[str]:
        with self._calling("list", folder) as path:
            found = self._bucket.list_with_delimiter(path or None)["common_prefixes"]
        return [each.removeprefix(self._prefix) for each in found]

    def _copy(self, path: str, new_path: str) -> None:
        self._bucket.copy(path, new_path)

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
            if "InvalidObjectState" in str(error) or "BlobArchived" in str(error):
                raise BadInput(
                    f"{attempt}: it is archived, as in Glacier. Restore it, or move it away."
                ) from None
            if odd := _ODD_KEY.search(str(error)):
                raise QueryError(
                    f"{attempt}: the key {excerpt(odd[1], 300)} has //, a part that is . or .., or "
                    "a control character, which Tailrace cannot address. Rename or remove it."
                ) from None
            for sign, advice in self.lasting_faults.items():
                if sign in str(error):
                    raise QueryError(f"{attempt}: {advice}.") from None
            if isinstance(error, FileNotFoundError):
                raise
            raise Unavailable(
                f"{attempt}: {_cause(str(error))}. Check that the server is up and that "
                f"{self.endpoint_field} is right.",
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
    if detail:
        return next(filter(None, detail.groups()))
    return re.sub(r"\?\S+", "", message.partition("\n")[0])[:200]  # A query may hold a signature.
