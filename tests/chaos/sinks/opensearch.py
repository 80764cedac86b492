from contextlib import suppress
from http.client import HTTPException

from tests.chaos.sinks import Joined
from tests.support.search_servers import OpenSearch

IS_SLOW = True
_MOST_ROWS = 1_000_000


def joined(bed, kind=OpenSearch):
    def read():
        with suppress(OSError, ValueError, HTTPException):
            if (hits := server.hits("rows", _MOST_ROWS)) is not None:
                return [tuple(map(hit["_source"].get, ("kind", "id", "n"))) for hit in hits]
        return None

    with kind(bed.folder).running() as server:
        server.call("PUT", "/rows", {"settings": {"max_result_window": _MOST_ROWS}})
        sink, variables = server.sink(index="rows"), server.variables
        yield Joined(sink=sink, read=read, variables=variables, server=server)
