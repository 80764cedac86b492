"""Delta Lake tables, and the options of a write."""

from tailrace.spark.connect.formats import FORMATS, Fields, Format, Write
from tailrace.spark.connect.formats.delta_reads import read_delta


def _write(write: Write) -> Fields:
    write.options.only(overwriteSchema="false", dataChange="true")
    write.options.refuse("replaceWhere", "userMetadata")
    write.options.refuse_prefixed("delta.")
    # An unknown column is refused anyway, so mergeSchema cannot change a result.
    write.options.take("maxRecordsPerFile", "optimizeWrite", "mergeSchema")
    return {"delta": {"path": write.options.need("path"), "partitionBy": write.partition_by}}


FORMATS["delta"] = Format(read=read_delta, write=_write)
