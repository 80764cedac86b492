from pymongo.errors import PyMongoError

from tests.chaos.sinks import Joined
from tests.support.mongodb import MongoDB


def joined(bed):
    with MongoDB(bed.folder).running() as server:
        collection = server.collection()

        def read():
            try:
                return [(each["kind"], each["id"], each["n"]) for each in collection.find()]
            except PyMongoError:
                return None

        sink = {"mongodb": server.options(collection)}
        yield Joined(sink=sink, read=read, variables=server.variables, server=server)
