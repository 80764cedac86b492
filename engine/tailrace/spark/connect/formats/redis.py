"""Redis, by the options of its Spark connector."""

from tailrace.errors import QueryError
from tailrace.spark.connect.formats import FORMATS, Fields, Format, Write

_TUNING = (
    *("timeout", "max.pipeline.size", "scan.count", "iterator.grouping.size"),
    *("partitions.number", "infer.schema", "filter.keys.by.type"),
)


def _write(write: Write) -> Fields:
    options, settings = write.options, write.session.settings

    def given(option: str, setting: str = "") -> str | None:
        return options.take(option) or settings.get(f"spark.redis.{setting or option}")

    options.take(*_TUNING)
    options.refuse("keys.pattern")
    options.only(model="hash")
    login = {"USER": given("user"), "PASSWORD": given("auth")}
    write.secrets.update({name: value for name, value in login.items() if value})
    try:
        ttl_s = int(options.take("ttl") or 0)
    except ValueError:
        raise QueryError("the option ttl must be a whole number of seconds.") from None
    key = options.take("key.column")
    return {
        "redis": {
            "host": given("host") or "localhost",
            "port": given("port") or 6379,
            "database": given("dbNum", "db") or 0,
            "tls": {"enabled": given("ssl") or False},
            "table": options.need("table"),
            "key": [key] if key else [],
            "storeKey": False,
            "merge": write.mode != "changes",
            "ttl": f"{ttl_s}s" if ttl_s > 0 else None,
            "values": "java",
            "timeZone": settings.local_zone,
        }
    }


FORMATS["org.apache.spark.sql.redis"] = FORMATS["redis"] = Format(write=_write)
