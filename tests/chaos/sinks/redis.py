from contextlib import suppress

from redis import RedisError

from tests.chaos.sinks import Joined
from tests.support.redis_server import Redis

# One call, since parsing a reply for each hash would take more time than the query does.
_READ = """
local rows = {}
for n, key in ipairs(redis.call('KEYS', 'rows:*')) do
  rows[n] = table.concat(redis.call('HMGET', key, 'kind', 'id', 'n'), ' ')
end
return table.concat(rows, ',')
"""


def joined(bed):
    def read():
        with suppress(RedisError):
            rows = map(str.split, filter(None, server.client.eval(_READ, 0).split(",")))
            return [(kind, int(id_), int(n)) for kind, id_, n in rows]
        return None

    with Redis(bed.folder, appendonly="yes").running() as server:
        yield Joined(
            sink={"redis": {"host": "127.0.0.1", "port": server.port, "table": "rows"}},
            read=read,
            variables=server.variables,
            server=server,
        )
