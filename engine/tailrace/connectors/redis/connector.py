"""The Redis sink. A script writes each request's hashes, unless the request comes too late."""

import re
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from redis import exceptions
from redis.crc import key_slot

from tailrace.connectors.keyed.sink import keyed_connector
from tailrace.connectors.keyed.store import KEY, Failure, KeyedStore, Limits, Request
from tailrace.connectors.protocols.sinks import Destination
from tailrace.connectors.redis.hashes import COUNT, FIELDS, Hashes, bulk, bulks
from tailrace.connectors.redis.server import Address, RedisServer, ask, is_transient
from tailrace.errors import QueryError, Unavailable
from tailrace.formats.by_column import bytes_of
from tailrace.formats.pieces import Piece, joined
from tailrace.spec.connectors.redis import RedisSink
from tailrace.spec.durations import duration_us

# Its arguments: the deadline by the server's clock, whether to replace, the TTL, and then for each
# key a count and that many names and values.
_SCRIPT = """
local now = redis.call('TIME')
if now[1] * 1000 + now[2] / 1000 > tonumber(ARGV[1]) then
  return redis.error_reply('LATE the request came after its deadline')
end
local replaces, ttl, at = ARGV[2] == '1', ARGV[3], 4
for _, key in ipairs(KEYS) do
  local last = at + ARGV[at]
  if replaces then redis.call('DEL', key) end
  if last > at then
    redis.call('HSET', key, unpack(ARGV, at + 1, last))
    if ttl ~= '0' then redis.call('PEXPIRE', key, ttl) end
  end
  at = last + 1
end
"""
_SCAN_KEYS = 2000


class RedisStore(KeyedStore):
    # Other clients wait while a script runs, so a request takes a few milliseconds. A value may
    # have 512 MB (proto-max-bulk-len).
    limits = Limits(request_rows=1000, request_bytes=1 << 20, row_bytes=512 << 20)

    def __init__(self, destination: Destination) -> None:
        options = destination.spec.options_as(RedisSink)
        self.place = f"the Redis table {options.table}"
        self._hashes, self._server = Hashes(destination, self.place), RedisServer(destination)
        self._prefix = f"{options.table}:".encode()
        self._pattern = re.sub(rb"[*?\[\]\\]", rb"\\\g<0>", self._prefix) + b"*"
        self._ttl_ms = -(-duration_us(options.ttl) // 1000) if options.ttl else 0
        self.needs_deadline = bool(self._hashes.key)
        self.replaces_rows = self.needs_deadline and not options.merge
        self._is_sharded = False
        """A proxy, as in Redis Enterprise, hides the cluster, but not its rule of one slot."""
        self._cursors: dict[tuple[int, Address], bytes | None] = {}

    def check(self) -> None:
        """Runs the script on a key with no fields, which needs the same rights as a write."""
        for failure in self._write(_keys_alone([self._prefix]), False, time.monotonic() + 60):
            if not failure.is_transient:
                raise QueryError(f"Cannot write to {self.place}: {failure.reason}")

    def has_rows(self) -> bool:
        for address in self._server.layout()[0]:
            cursor: bytes | None = b"0"
            while cursor:
                cursor, keys = self._scan(address, cursor)
                if keys:
                    return True
        return False

    def encode(self, rows: pa.Table, is_deleted: np.ndarray) -> pa.Table:
        return self._hashes.encode(rows, is_deleted)

    def send(self, request: Request) -> Sequence[Failure]:
        rows = request.rows
        keys = rows[KEY] if KEY in rows.schema.names else request.hex_ids()
        named = {
            KEY: joined([self._prefix, keys], len(keys)),
            COUNT: rows[COUNT],
            FIELDS: rows[FIELDS],
        }
        replaces = self.replaces_rows or bool(request.is_deleted.any())
        return self._write(pa.record_batch(named), replaces, request.deadline)

    def clear(self, version: int, deadline: float) -> None:
        """A large table outlasts one deadline, so each try goes on where the last stopped."""
        for address in self._server.layout()[0]:
            while cursor := self._cursors.get((version, address), b"0"):
                cursor, keys = self._scan(address, cursor)
                for failure in self._write(_keys_alone(keys), True, deadline) if keys else ():
                    kind = Unavailable if failure.is_transient else QueryError
                    raise kind(f"Cannot empty {self.place}", detail=failure.reason)
                self._cursors[version, address] = cursor
        self._cursors.clear()

    def _scan(self, address: Address, cursor: bytes) -> tuple[bytes | None, list[bytes]]:
        with self._server.connection(address) as connection:
            cursor, keys = ask(
                connection, "SCAN", cursor, "MATCH", self._pattern, "COUNT", _SCAN_KEYS
            )
        return None if cursor == b"0" else cursor, keys

    def _write(self, rows: pa.RecordBatch, replaces: bool, deadline: float) -> list[Failure]:
        primaries, owners = self._server.layout()
        if owners is None:
            errors = self._run(primaries[0], rows, replaces, deadline, singly=self._is_sharded)
            if not self._is_sharded and isinstance(errors.get(0), exceptions.ClusterCrossSlotError):
                self._is_sharded = True
                return self._write(rows, replaces, deadline)
        else:
            errors, nodes = {}, owners[list(map(key_slot, rows[KEY].to_pylist()))]
            for node in np.unique(nodes):
                own = np.flatnonzero(nodes == node)
                found = self._run(primaries[node], rows.take(own), replaces, deadline, singly=True)
                errors |= {int(own[row]): error for row, error in found.items()}
        if errors:
            self._server.forget_layout()
        return [Failure(row, _reason(error), is_transient(error)) for row, error in errors.items()]

    def _run(
        self,
        address: Address,
        rows: pa.RecordBatch,
        replaces: bool,
        deadline: float,
        *,
        singly: bool,
    ) -> dict[int, Exception]:
        """In a cluster, a script may have only the keys of one slot."""
        with self._server.connection(address) as connection:
            connection.send_packed_command(
                connection.pack_commands([("SCRIPT", "LOAD", _SCRIPT), ("TIME",)])
            )
            script, (seconds, micros) = connection.read_response(), connection.read_response()
            last_ms = int(
                int(seconds) * 1000 + int(micros) / 1000 + (deadline - time.monotonic()) * 1000
            )
            shared = b"".join(bulk(b"%d" % each) for each in (last_ms, replaces, self._ttl_ms))
            connection.send_packed_command([_calls(script, shared, rows, singly)])
            errors: dict[int, Exception] = {}
            for call in range(len(rows) if singly else 1):
                try:
                    connection.read_response()
                except exceptions.ResponseError as error:
                    errors |= dict.fromkeys([call] if singly else range(len(rows)), error)
        return errors


def _calls(script: bytes, shared: bytes, rows: pa.RecordBatch, singly: bool) -> bytes:
    def whole(*pieces: Piece) -> bytes:
        return bytes_of(joined(pieces, len(rows)))[0].tobytes()

    start, keys = b"\r\n" + bulk(b"EVALSHA") + bulk(script), bulks(rows[KEY])
    fields = [*bulks(rows[COUNT].cast(pa.string())), rows[FIELDS]]
    lengths = np.asarray(rows[COUNT]) + 2  # With the key and the count.
    if singly:
        length = pa.array(lengths + 6).cast(pa.string())
        return whole(b"*", length, start + bulk(b"1"), *keys, shared, *fields)
    head = b"*%d" % (lengths.sum() + 6) + start + bulk(b"%d" % len(rows))
    return b"".join([head, whole(*keys), shared, whole(*fields)])


def _keys_alone(keys: Sequence[bytes]) -> pa.RecordBatch:
    nothing = {COUNT: np.zeros(len(keys), np.int32), FIELDS: pa.repeat(b"", len(keys))}
    return pa.record_batch({KEY: pa.array(keys, pa.binary()), **nothing})


def _reason(error: Exception) -> str:
    said = re.split(r" script: ", str(error))[0][:300].rstrip(".")
    if "WRONGTYPE" in said:
        return "one of its keys holds something that is not a hash. Delete that key, and run again."
    return f"{said}."


SINK = replace(
    keyed_connector(RedisStore, lambda destination: RedisStore(destination).check()),
    has_rows=lambda destination: RedisStore(destination).has_rows(),
)
