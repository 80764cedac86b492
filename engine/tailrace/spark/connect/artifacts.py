"""Files that a client uploads: large local frames, and Python modules."""

import importlib
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from tailrace import temporary
from tailrace.errors import QueryError, excerpt
from tailrace.spark.connect.protocol import Message

MAX_ARTIFACT_BYTES = 1 << 30


class Artifacts:
    def __init__(self) -> None:
        self._folder = temporary.directory("tailrace-artifacts")
        self._root = Path(self._folder.name)
        self._import_paths: list[str] = []

    def add(self, requests: Iterable[Message]) -> list[str]:
        names = []
        for name, chunk in _chunks(requests):
            if name:
                names.append(name)
            if zlib.crc32(chunk.data) != chunk.crc:
                self._path(names[-1]).unlink(missing_ok=True)
                raise QueryError(f"{names[-1]} was damaged on its way. Add it again.")
            with (
                temporary.translating_errors(),
                self._path(names[-1]).open("wb" if name else "ab") as file,
            ):
                if file.write(chunk.data) and file.tell() > MAX_ARTIFACT_BYTES:
                    raise QueryError(f"{names[-1]} is over 1 GiB. Read it from a file or a bucket.")
        for path in (self._path(name) for name in names if name.startswith("pyfiles/")):
            self._import_paths.append(str(path.parent if path.suffix == ".py" else path))
            sys.path.insert(1, self._import_paths[-1])
            importlib.invalidate_caches()
        return names

    def has(self, name: str) -> bool:
        return self._path(name).exists()

    def cached(self, digest: str) -> bytes:
        return self._path(f"cache/{digest}").read_bytes()

    def close(self) -> None:
        sys.path[:] = [path for path in sys.path if path not in self._import_paths]
        self._folder.cleanup()

    def _path(self, name: str) -> Path:
        kind, _, rest = name.partition("/")
        if kind not in ("cache", "pyfiles") or "/" in rest or not rest.strip("."):
            raise QueryError(
                f"the artifact {excerpt(name)} is not supported. Only Python modules can be added, "
                "with pyfile=True. Put other files where the executors can read them."
            )
        with temporary.translating_errors():
            (self._root / kind).mkdir(0o700, parents=True, exist_ok=True)
        return self._root / kind / rest


def _chunks(requests: Iterable[Message]) -> Iterator[tuple[str, Message]]:
    """A chunk with no name continues the last file."""
    for request in requests:
        yield from ((each.name, each.data) for each in request.batch.artifacts)
        if request.HasField("begin_chunk"):
            yield request.begin_chunk.name, request.begin_chunk.initial_chunk
        elif request.HasField("chunk"):
            yield "", request.chunk
