"""A logical replication slot, over a connection that speaks the replication protocol."""

import selectors
import struct
import time

from psycopg import errors, pq, sql

from tailrace.connectors.postgres.server import Connection, quoted
from tailrace.errors import Unavailable

TEXT_FORMS = """SET DateStyle = 'ISO'; SET TimeZone = 'UTC'; SET extra_float_digits = 3;
SET bytea_output = 'hex'"""
_STATE = """SELECT active_pid, confirmed_flush_lsn - '0/0', restart_lsn IS NULL
    OR to_jsonb(s) ->> 'wal_status' = 'lost' OR database <> current_database()
FROM pg_catalog.pg_replication_slots s WHERE slot_name = %s"""
_STATUS = struct.Struct(">cQQQQ?")
_KEEPALIVE, _DATA_HEADER_BYTES = ord("k"), 25
_RELEASE_S = 30


def acknowledged(control: Connection, name: str) -> int | None:
    """Ends any session that has the slot, which is an earlier driver's. Returns the position before
    which the server has forgotten the changes, or None if it has forgotten all."""
    deadline = time.monotonic() + _RELEASE_S
    while (state := control.execute(_STATE, [name]).fetchone()) and state[0]:
        if time.monotonic() > deadline:
            raise Unavailable(f"The replication slot {name} is still in use.")
        control.execute("SELECT pg_terminate_backend(%s)", [state[0]])
        time.sleep(0.05)
    return None if not state or state[2] or state[1] is None else int(state[1])


class Slot:
    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self._name = connection, name
        self._arrivals = selectors.DefaultSelector()
        self._arrivals.register(connection.pgconn.socket, selectors.EVENT_READ)
        self.flushed = 0
        self.sent = 0
        """The server has sent every transaction that committed before this."""
        # A batch may take any time, and nothing answers the server meanwhile.
        connection.execute(f"{TEXT_FORMS}; SET wal_sender_timeout = 0")

    def create(self, *, is_temporary: bool) -> tuple[int, str]:
        """Returns where its changes begin, and the name of a snapshot of just that moment. The
        snapshot can be taken up until this connection's next command."""
        create = f"CREATE_REPLICATION_SLOT {self._name}{' TEMPORARY' * is_temporary}"
        made = self._connection.execute(f"{create} LOGICAL pgoutput EXPORT_SNAPSHOT").fetchone()
        assert made
        high, low = (int(half, 16) for half in made[1].split("/"))
        return high << 32 | low, made[2]

    def start(self, position: int, publication: str) -> None:
        at, names = f"{position >> 32:X}/{position & 0xFFFFFFFF:X}", quoted(publication)
        options = f"proto_version '1', publication_names {sql.quote(names, self._connection)}"
        command = f"START_REPLICATION SLOT {self._name} LOGICAL {at} ({options})"
        result = self._connection.pgconn.exec_(command.encode())
        if result.status != pq.ExecStatus.COPY_BOTH:
            raise errors.error_from_result(result)
        self.sent = position

    def message(self) -> memoryview | None:
        """The next of pgoutput's messages, if one has arrived."""
        libpq = self._connection.pgconn
        while (got := libpq.get_copy_data(1))[0] > 0:
            if got[1][0] != _KEEPALIVE:
                return got[1][_DATA_HEADER_BYTES:]
            self.sent = max(self.sent, int.from_bytes(got[1][1:9]))
        if got[0] == 0:
            return None
        if (result := libpq.get_result()) and result.status == pq.ExecStatus.FATAL_ERROR:
            raise errors.error_from_result(result)
        raise errors.OperationalError("the server has ended the replication")

    def wait(self) -> None:
        if not self._arrivals.select(0.05):
            self._report(wants_reply=True)
        self._connection.pgconn.consume_input()

    def acknowledge(self, position: int) -> None:
        """Lets the server forget the changes before it."""
        self.flushed = position
        self._report(wants_reply=False)

    def close(self) -> None:
        self._arrivals.close()
        self._connection.close()

    def _report(self, *, wants_reply: bool) -> None:
        libpq, done = self._connection.pgconn, self.flushed
        libpq.put_copy_data(_STATUS.pack(b"r", done, done, done, 0, wants_reply))
        libpq.flush()
