from tests.chaos.sinks import Joined


def joined(bed):
    import pymysql

    from tests.support.mysql import MariaDb

    with MariaDb(bed.folder).running() as server:
        database = server.make_database()

        def read():
            try:
                return server.run(database, "SELECT kind, id, n FROM output")
            except pymysql.ProgrammingError:  # The table is not there yet.
                return []
            except pymysql.OperationalError:
                return None

        sink = {"mysql": server.options(database, table="output")}
        yield Joined(sink=sink, read=read, variables=server.variables, server=server)
