from tests.bench.keyed.stores import Case, Target
from tests.support.redis_server import Redis

SERVER = Redis
_JARS = ("com.redislabs:spark-redis_2.12:3.0.0",)
_PIPELINE_ROWS = 1000


def _target(server):
    def write_bare(rows):
        for start in range(0, len(rows), _PIPELINE_ROWS):
            with server.client.pipeline(transaction=False) as pipeline:
                for row in rows[start : start + _PIPELINE_ROWS]:
                    fields = {name: str(value) for name, value in row.items() if value is not None}
                    pipeline.hset(f"orders:{fields.pop('order_id')}", mapping=fields)
                pipeline.execute()

    place = {"host": "127.0.0.1", "port": str(server.port), "table": "orders"}
    return Target(
        sink={"redis": place | {"key": ["order_id"]}},
        format="org.apache.spark.sql.redis",
        options=place | {"key.column": "order_id", "auth": server.password},
        write_bare=write_bare,
        count=lambda: server.client.eval("return #redis.call('KEYS', 'orders:*')", 0),
        remove=server.client.flushall,
    )


CASES = {"redis": Case(target=_target, jars=_JARS, streams=False)}
