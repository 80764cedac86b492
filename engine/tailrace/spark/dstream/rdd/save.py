"""The public `RDD` class, with its methods that save files or make a DataFrame."""

import gzip
import uuid
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from tailrace.checkpoint.records import StagedFile
from tailrace.connectors.files import staging
from tailrace.errors import Refused
from tailrace.spark.dstream.rdd import hadoop
from tailrace.spark.dstream.rdd.file_inputs import opened
from tailrace.spark.dstream.rdd.pairs import Pairs
from tailrace.spark.dstream.rdd.search_output import OUTPUT_FORMATS, save_documents
from tailrace.storage import Storage

T = TypeVar("T")
_SUCCESS = "_SUCCESS"


class Encoding(NamedTuple):
    encode: Callable[[Iterable[Any]], bytes]
    ending: str = ""


PICKLES = Encoding(hadoop.object_file)


def text(codec: str | None = None, *, of_pairs: bool = False) -> Encoding:
    if codec and not codec.endswith(".GzipCodec"):
        raise Refused(f"The codec {codec} is not supported. Use GzipCodec, or none.")
    return Encoding(partial(_text, of_pairs, bool(codec)), ".gz" if codec else "")


def hadoop_format(name: str, codec: str | None = None, *converters: str | None) -> Encoding:
    kind = name.rpartition(".")[2]
    if kind == "TextOutputFormat" and not any(converters):
        return text(codec, of_pairs=True)
    if kind == "SequenceFileOutputFormat" and not (codec or any(converters)):
        return Encoding(hadoop.sequence_file)
    raise Refused(
        f"{' with '.join(filter(None, [name, codec, *converters]))} needs a JVM. Use "
        "TextOutputFormat, or SequenceFileOutputFormat with no codec, and no converters."
    )


class RDD(Pairs[T]):
    def toDF(self, schema: Any = None, sampleRatio: float | None = None) -> Any:
        from pyspark.sql import SparkSession

        return SparkSession.builder.getOrCreate().createDataFrame(self, schema)

    def saveAsTextFile(self, path: str, compressionCodecClass: str | None = None) -> None:
        self._save(path, text(compressionCodecClass))

    def saveAsPickleFile(self, path: str, batchSize: int = 10) -> None:
        self._save(path, PICKLES)

    def saveAsSequenceFile(self, path: str, compressionCodecClass: str | None = None) -> None:
        self._save(path, hadoop_format("SequenceFileOutputFormat", compressionCodecClass))

    def saveAsHadoopFile(
        self,
        path: str,
        outputFormatClass: str,
        keyClass: str | None = None,
        valueClass: str | None = None,
        keyConverter: str | None = None,
        valueConverter: str | None = None,
        conf: Any = None,
        compressionCodecClass: str | None = None,
    ) -> None:
        java = compressionCodecClass, keyConverter, valueConverter
        if outputFormatClass in OUTPUT_FORMATS and not any(java):
            save_documents(self, outputFormatClass, conf or {})
        else:
            self._save(path, hadoop_format(outputFormatClass, *java))

    saveAsNewAPIHadoopFile = saveAsHadoopFile

    def stage(
        self, storage: Storage, url: str, staging_prefix: str, folder: str, encoding: Encoding
    ) -> list[StagedFile]:
        """Writes a temporary file for each partition, and then one for `_SUCCESS`."""
        files = self._then(_stage, storage, url, staging_prefix, folder, encoding).collect()
        mark = StagedFile(url=url, staged_key=f"{staging_prefix}-{_SUCCESS}", key=folder + _SUCCESS)
        storage.open(url).put(mark.staged_key, b"")
        return [*files, mark]

    def _save(self, path: str, encoding: Encoding) -> None:
        storage = self.context.storage_for(path := str(path))
        store, staging_prefix = storage.open(path), f".{uuid.uuid4().hex}"
        there = [entry.key for entry in store.entries()]
        if self.context.is_replaying:
            if _SUCCESS in there:
                return
            store.delete(key for key in there if key.startswith("part-"))
        elif any(not key.startswith(".") for key in there):
            raise FileExistsError(f"The output folder {store.url} already exists.")
        try:
            files = self.stage(storage, store.url, staging_prefix, "", encoding)
        except Exception:
            store.delete(
                entry.key for entry in store.entries() if entry.key.startswith(staging_prefix)
            )
            raise
        if lost := next(staging.lost_files(files, storage), None):
            raise staging.unshared_folder_error(lost.url)
        staging.publish(files, storage)


def _stage(
    storage: Storage,
    url: str,
    staging_prefix: str,
    folder: str,
    encoding: Encoding,
    index: int,
    items: Iterable[Any],
) -> list[StagedFile]:
    key = f"{folder}part-{index:05}{encoding.ending}"
    file = StagedFile(url=url, staged_key=f"{staging_prefix}-{index}", key=key)
    opened(storage, url).put(file.staged_key, encoding.encode(items))
    return [file]


def _text(of_pairs: bool, is_packed: bool, items: Iterable[Any]) -> bytes:
    if of_pairs:
        items = (b"\t".join(_java_text(v) for v in pair if v is not None) for pair in items)
    data = b"".join(_bytes(item) + b"\n" for item in items)
    return gzip.compress(data, 6) if is_packed else data


def _java_text(value: Any) -> bytes:
    return _bytes(value).lower() if isinstance(value, bool) else _bytes(value)


def _bytes(value: Any) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode()
