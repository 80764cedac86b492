from tests.chaos.sinks import opensearch
from tests.support.search_servers import Elasticsearch

IS_SLOW = True


def joined(bed):
    yield from opensearch.joined(bed, Elasticsearch)
