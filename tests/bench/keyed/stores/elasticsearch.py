from tests.bench.keyed.stores import Case
from tests.bench.keyed.stores.opensearch import target
from tests.support.search_servers import Elasticsearch, fetch_alone
from tests.support.servers import CACHE

_JARS = ("org.elasticsearch:elasticsearch-spark-30_2.12:9.5.6",)


class _Usual(Elasticsearch):
    # Spark's connector asks for the server's version, which later test distributions do not tell.
    version, heap, largest_request = "8.6.2", "1g", "100mb"

    def __init__(self, folder):
        super().__init__(folder)
        # The jar holds all that it needs, though its POM names more.
        if not (libs := CACHE / "-".join(_JARS[0].split(":")[1:]) / "libs").exists():
            fetch_alone(_JARS[0], libs)


SERVER = _Usual
# This connector's writeStream fails on Spark 3.5.
CASES = {"elasticsearch-by-key": Case(target=target, jars=_JARS, streams=False)}
