"""`spark.dataSource.register`."""

from tailrace.spark.connect.commands import command
from tailrace.spark.connect.formats import SESSION_FORMATS
from tailrace.spark.connect.protocol import Message
from tailrace.spark.connect.session import ClientSession


@command("register_data_source")
def _register(session: ClientSession, message: Message) -> None:
    from tailrace.spark.connect.formats.python_sources import (
        data_source,  # It imports this package.
    )

    formats = SESSION_FORMATS.setdefault(session, {})
    formats[message.name.lower()] = data_source(message.python_data_source)
