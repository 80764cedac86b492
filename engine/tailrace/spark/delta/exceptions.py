"""`delta.exceptions`, which jobs catch to try a write again. Here a write does that by itself."""

from pyspark.errors import PySparkException


class DeltaConcurrentModificationException(PySparkException):
    pass


ConcurrentAppendException = ConcurrentWriteException = DeltaConcurrentModificationException
ConcurrentDeleteDeleteException = ConcurrentDeleteReadException = ConcurrentWriteException
ConcurrentTransactionException = ConcurrentWriteException
MetadataChangedException = ProtocolChangedException = ConcurrentWriteException
