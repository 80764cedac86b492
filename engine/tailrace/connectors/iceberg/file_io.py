"""Files by their whole URLs, as Iceberg names them, through Tailrace's own stores."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from io import BytesIO
from typing import BinaryIO, cast

from tailrace.connectors.iceberg.address import Address
from tailrace.errors import QueryError
from tailrace.spec.paths import is_remote, scheme_of
from tailrace.storage import FileStatus, Store
from tailrace.storage.file_reader import StoredFile

WHOLE_FILE_BYTES = 8 << 20


class MissingFile(QueryError):
    is_about_records = False


@dataclass(frozen=True)
class FileIO:
    address: Address

    @staticmethod
    def is_remote(url: str) -> bool:
        return is_remote(url)

    def folder(self, url: str) -> Store:
        is_s3 = scheme_of(url) == "s3"
        return (self.address.s3_storage() if is_s3 else self.address.storage).open(url)

    def locate(self, url: str) -> tuple[Store, str]:
        folder, _, name = url.rpartition("/")
        return self.folder(folder), name

    def get(self, url: str) -> bytes:
        store, key = self.locate(url)
        try:
            return store.get(key)
        except FileNotFoundError:
            raise self.missing(url) from None

    def open(self, url: str, size: int) -> BinaryIO:
        """Reading it raises FileNotFoundError if it has gone."""
        if size <= WHOLE_FILE_BYTES:
            return BytesIO(self.get(url))
        return cast(BinaryIO, StoredFile(*self.locate(url), size))

    def put(self, url: str, data: bytes) -> None:
        store, key = self.locate(url)
        store.put(key, data)

    def stat(self, url: str) -> FileStatus | None:
        store, key = self.locate(url)
        return store.stat(key)

    def delete(self, urls: Iterable[str]) -> None:
        by_folder = defaultdict(list)
        for folder, _, name in (url.rpartition("/") for url in urls):
            by_folder[folder].append(name)
        for folder, names in by_folder.items():
            self.folder(folder).delete(names)

    def missing(self, url: str) -> MissingFile:
        return MissingFile(
            f"The {self.address} needs the file {url}, which is missing. If expire_snapshots or "
            "remove_orphan_files took it from a stream, start that with a new checkpoint. "
            "Otherwise restore it."
        )
