from cassandra import DriverException
from cassandra.cluster import NoHostAvailable
from cassandra.connection import ConnectionException

from tests.chaos.sinks import Joined
from tests.support.cassandra import Cassandra

IS_SLOW = True


def joined(bed):
    with Cassandra(bed.folder).running() as server:
        table = server.table("kind text, id bigint, n bigint, PRIMARY KEY ((kind, id))")

        def read():
            try:
                return server.session and server.rows(table, "kind, id, n")
            except (DriverException, ConnectionException, NoHostAvailable):
                return None

        sink = {"cassandra": server.options(table)}
        yield Joined(sink=sink, read=read, variables=server.variables, server=server)
