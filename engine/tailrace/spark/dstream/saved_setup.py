"""Saves what a setup function built, so that `getOrCreate` need not call it again.

Jobs rely on that, since a setup function may clear their output. The saved graph can hold
passwords, and fits only the code that made it. So it is encrypted with a key derived from that code
and from a secret that is never in the checkpoint.
"""

import base64
import hmac
import io
import os
import pickle
import secrets
import sys
from copyreg import __newobj__  # type: ignore[attr-defined]
from pathlib import Path
from typing import Any

from cryptography.fernet import Fernet, InvalidToken
from pyspark import SparkConf, cloudpickle

from tailrace.checkpoint.history import has_started
from tailrace.errors import QueryError
from tailrace.monitor.listener import log
from tailrace.spark.dstream import job_host, launcher
from tailrace.spark.dstream.context import SparkContext
from tailrace.spark.dstream.rdd.lineage import Node, spread
from tailrace.spark.dstream.rdd.save import RDD
from tailrace.spark.dstream.rdd.shared import Accumulator, Broadcast, SparkFiles
from tailrace.spark.dstream.stream import DStream, StreamOwner
from tailrace.spec.pod_api import TOKEN_VARIABLE
from tailrace.storage import Store
from tailrace.storage.local import LocalStore

_FILE = "setup"


class SavedSetup:
    def __init__(self, job: Path, secret: bytes) -> None:
        self._cipher, self._data = Fernet(_key(job, secret)), b""
        self._classes = {
            name: each
            for name, each in vars(sys.modules["__main__"]).items()
            if isinstance(each, type)
        }

    @classmethod
    def of_this_job(cls) -> "SavedSetup | None":
        """None if the job's code is not in a file, as in a notebook."""
        host = job_host.current()
        assert host.spec.python
        job = Path(host.folder, host.spec.python.file)
        if job.suffix != ".py" or not job.is_file():
            return None
        try:
            return cls(
                job, os.environ[TOKEN_VARIABLE].encode() if host.runtime.in_pod else _secret()
            )
        except (OSError, QueryError, RuntimeError) as error:
            log.warning("The setup function will run again at each start. %s", error)
            return None

    def load(self, given: str) -> Any:
        """The StreamingContext that the checkpoint holds for this code, or None."""
        if (sealed := _read(given)) is None:
            return None
        try:
            settings, paths, files, data = pickle.loads(self._cipher.decrypt(sealed))
        except InvalidToken:
            log.warning("The job, Tailrace or the key has changed, so the setup runs again.")
            return None
        self._data = sealed
        sys.path[1:1] = [path for path in paths if path not in sys.path]
        SparkFiles.added.update(files)
        context = SparkContext.getOrCreate(SparkConf().setAll(settings))
        return _Unpickler(data, self._classes | {"": context}).load()

    def take(self, streaming: StreamOwner) -> None:
        context, file = streaming.sparkContext, io.BytesIO()
        try:
            _Pickler(file, self._classes | {"": context}, streaming).dump(streaming)  # type: ignore[no-untyped-call]
        except Exception as error:
            log.warning("The setup function will run again at each start. %s", error)
            return
        whole = context.getConf().getAll(), sys.path, SparkFiles.added, file.getvalue()
        self._data = self._cipher.encrypt(pickle.dumps(whole))

    def save(self, checkpoint: Store) -> None:
        if self._data:
            checkpoint.put(_FILE, self._data)
        elif checkpoint.stat(_FILE):
            checkpoint.delete([_FILE])


def _secret() -> bytes:
    """This user's secret on this machine. It is created on first use."""
    folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "tailrace")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    (store := LocalStore(str(folder))).create("setup-key", secrets.token_bytes(32))
    return store.get("setup-key")


def _key(job: Path, secret: bytes) -> bytes:
    folder = job.parent.absolute()
    loaded = {Path(getattr(each, "__file__", None) or "/") for each in sys.modules.copy().values()}
    theirs = [
        path
        for path in sorted(loaded)
        if path.is_relative_to(folder) and path.is_file() and "site-packages" not in path.parts
    ]
    digest = hmac.new(secret, repr((sys.version_info[:2], sys.argv[1:])).encode(), "sha256")
    for path in [job, *theirs, *sorted(Path(__file__).parents[2].rglob("*.py"))]:
        digest.update(path.read_bytes())
    return base64.urlsafe_b64encode(digest.digest())


def _read(given: str) -> bytes | None:
    had_one, context = job_host.spark_context, SparkContext.getOrCreate()
    try:
        location = launcher.checkpoint_of(context, job_host.peek_label(), given, resumes=True)
        assert location
        store = context.storage_for(location).open(location)
        return store.get(_FILE) if store.stat(_FILE) and has_started(store) else None
    except QueryError:  # Credentials may be set by the setup function. `start` reports errors.
        return None
    finally:
        if not had_one:
            context.stop()


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, named: dict[str, Any], streaming: object) -> None:
        super().__init__(file)  # type: ignore[no-untyped-call]
        self._names, self._streaming = {id(each): name for name, each in named.items()}, streaming

    def persistent_id(self, obj: Any) -> str | None:
        return self._names.get(id(obj))

    def reducer_override(self, obj: Any) -> Any:
        """Pickles driver-only objects, whose own `__reduce__` refuses or is meant for executors."""
        if obj is self._streaming:
            streaming: Any = obj
            start = streaming.sparkContext, streaming.graph.interval_ms / 1000
            return type(obj), start, {"graph": streaming.graph}
        if isinstance(obj, DStream):
            return __newobj__, (DStream,), vars(obj)
        if isinstance(obj, Broadcast):
            return Broadcast, (obj.value,)
        if isinstance(obj, Accumulator):
            return Accumulator, (obj.value, obj.accum_param)
        if isinstance(obj, RDD) and obj.node.kind == "given":
            return _given, (obj.context, obj.node.given)
        return super().reducer_override(obj)  # type: ignore[no-untyped-call]


def _given(context: SparkContext, parts: list[bytes]) -> RDD[Any]:
    return RDD(context, Node("given", spread(len(parts)), given=parts))


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, named: dict[str, Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._named = named

    def persistent_load(self, name: str) -> Any:
        return self._named[name]
