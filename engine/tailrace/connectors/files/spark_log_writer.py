"""Goes on with the log of Spark's file sink, since Spark's readers see only the files in it."""

import json
from collections.abc import Iterable
from urllib.parse import quote

from tailrace.connectors.files.listing import is_visible
from tailrace.connectors.files.spark_log import SPARK_LOG, batches_in, entries_of
from tailrace.storage import Store

_USUAL_INTERVAL = 10


class SparkLogWriter:
    def __init__(self, folder: Store) -> None:
        self._folder, self._next = folder, -1

    def add(self, batch: int, keys: Iterable[str]) -> None:
        """Takes Spark's number for the batch. Adding one again does nothing."""
        if self._next < 0:
            self._open()
        for number in range(self._next, batch + 1):  # Spark's readers allow no gap.
            lines = [self._line(key) for key in keys if number == batch and is_visible(key)]
            name = f"{SPARK_LOG}/{number}"
            if (number + 1) % self._interval == 0:
                name, lines = f"{name}.compact", [*entries_of(self._folder, SPARK_LOG), *lines]
            self._folder.create(name, b"\n".join([b"v1", *lines]))
            self._next = number + 1

    def _open(self) -> None:
        """Readers work out the interval between compact files from the newest of them."""
        batches = batches_in(self._folder, SPARK_LOG)
        self._next = max(batches, default=-1) + 1
        # Spark's own entries say how its readers spell the store's scheme, such as s3a.
        own = [json.loads(line)["path"] for line in entries_of(self._folder, SPARK_LOG)[:1]]
        scheme, _, rest = self._folder.url.rpartition("://")
        usual = {"": "file", "s3": "s3a"}.get(scheme, scheme)
        self._url = f"{own[0].partition(':')[0] if own else usual}://{rest}"
        ends = [number + 1 for number, key in batches.items() if key.endswith(".compact")]
        self._interval = _USUAL_INTERVAL
        if len(ends) > 1:
            self._interval = ends[-1] - ends[-2]
        elif ends:
            divisors = (n for n in range(_USUAL_INTERVAL, ends[0]) if ends[0] % n == 0)
            self._interval = next(divisors, ends[0])

    def _line(self, key: str) -> bytes:
        file = self._folder.stat(key)
        entry = {
            "path": quote(f"{self._url}/{key}", safe="/:@=&+$,;!*'()"),
            "size": file.size if file else 0,
            "isDir": False,
            "modificationTime": int(file.modified_s * 1000) if file else 0,
            "blockReplication": 1,
            "blockSize": 32 << 20,
            "action": "add",
        }
        return json.dumps(entry, separators=(",", ":")).encode()
