"""Spark's file sink keeps a log of its files, and Spark's readers see only those."""

from tailrace.connectors.files.spark_log import SPARK_LOG
from tailrace.errors import Refused
from tailrace.storage import Store


def require_no_log(folder: Store) -> None:
    if folder.entries(SPARK_LOG):
        raise Refused(
            f"{folder.url} has the log of a Spark query, so Spark's readers would not see new "
            "files. Carry that query over with tailrace migrate, write to another folder, or "
            f"remove {SPARK_LOG} once it has stopped."
        )
