from tests.bench.keyed.stores import Case
from tests.bench.keyed.stores.opensearch import target
from tests.support.search_servers import Elasticsearch


class _Usual(Elasticsearch):
    # Spark's connector asks for the server's version, which later test distributions do not tell.
    version, heap, largest_request = "8.6.2", "1g", "100mb"


SERVER = _Usual
_JARS = ("org.elasticsearch:elasticsearch-spark-30_2.12:9.5.6",)
CASES = {"elasticsearch-by-key": Case(target=target, jars=_JARS)}
