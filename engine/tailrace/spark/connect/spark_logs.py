"""Spark's file sink keeps a log of its files, and Spark's readers see only those."""

from tailrace.connectors.files.spark_log import SPARK_LOG
from tailrace.errors import Refused
from tailrace.storage import Store


def require_no_log(folder: Store) -> None:
    if folder.entries(SPARK_LOG):
        raise Refused(
            f"{folder.url} has the log of a Spark query, so Spark's readers would not see new "
            f"files. Write to another folder, or remove {SPARK_LOG} once that query has stopped."
        )
