"""Records the events that Debezium's own engine gives for some changes in PostgreSQL.

scripts/isolated .venv/bin/python -m tests.answers.debezium
"""

import base64
import gzip
import json
import subprocess
import tempfile
from pathlib import Path

from tests.support import postgres, servers

FOLDER = Path(__file__).parent / "recorded" / "debezium"
FORMS = ("wrapped", "plain", "numeric", "avro schema", "avro")
MODES = ("precise", "string", "double")
TABLE = """CREATE TABLE orders (
    id int, day date, amount numeric(10, 2), whole numeric(12), free numeric, at timestamp,
    at_ms timestamp(3), zoned timestamptz, days date[], note text, data bytea,
    PRIMARY KEY (id, day));
ALTER TABLE orders ALTER note SET STORAGE EXTERNAL, ALTER data SET STORAGE EXTERNAL;
INSERT INTO orders VALUES (9, '2024-01-01', 1, 1, 1)"""
CHANGES = [
    "TRUNCATE orders",
    """INSERT INTO orders VALUES
    (1, '2024-03-01', 12.34, 1234, 0.125, '2024-03-01 12:00:00.123456', '2024-03-01 12:00:00.123',
     '2024-03-01 13:00:00.5+01', '{1969-12-31,2000-01-01}',
     repeat('n', 3000), repeat('d', 3000)::bytea),
    (2, '1960-01-01', -99999999.99, -1, -100, '1950-01-01', '9999-12-31',
     NULL, '{}', 'é', '\\xff')""",
    "INSERT INTO orders (id, day) VALUES (3, '2024-03-01'), (4, '2024-03-01')",
    "UPDATE orders SET amount = 0 WHERE id = 1",
    "DELETE FROM orders WHERE id = 3",
    "UPDATE orders SET id = 5 WHERE id = 4",
    "INSERT INTO orders (id, day, note) VALUES (6, '2024-03-01', 'last')",
]
_JARS = [
    *(f"io.debezium:debezium-{name}:3.7.1.Final" for name in ("embedded", "connector-postgres")),
    "org.slf4j:slf4j-simple:2.0.17",
]
_AVRO_JARS = ["io.apicurio:apicurio-registry-utils-converter:2.6.2.Final"]


def events(mode):
    """Each is a key and a value, as None or by form."""
    with gzip.open(FOLDER / f"{mode}.json.gz") as file:
        return [
            [part and {form: base64.b64decode(own) for form, own in part.items()} for part in each]
            for each in json.load(file)
        ]


class _Replicating(postgres.Postgres):
    def command(self):
        return [*super().command(), "--wal_level=logical"]


def _record(server, mode):
    settings = {
        "name": mode,
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
        "database.hostname": "127.0.0.1",
        "database.port": server.port,
        "database.user": server.user,
        "database.password": server.password,
        "database.dbname": (database := server.make_database()),
        "plugin.name": "pgoutput",
        "slot.name": mode,
        "topic.prefix": "shop",
        "skipped.operations": "none",
        "decimal.handling.mode": mode,
    }
    jars = servers.maven_jars("debezium", _JARS), servers.maven_jars("debezium-avro", _AVRO_JARS)
    java = ["java", *servers.QUICK_JAVA_OPTIONS.split(), "-cp", ":".join(f"{j}/*" for j in jars)]
    program = [Path(__file__).with_name("RecordDebezium.java")]
    program += (f"{name}={value}" for name, value in settings.items())
    found = []
    with server.connect(database) as connection:
        connection.execute(TABLE)
        with subprocess.Popen([*java, *program], stdout=subprocess.PIPE, text=True) as engine:
            for line in (each.split()[1:] for each in engine.stdout if each.startswith("event ")):
                forms = (dict(zip(FORMS, part.split(","), strict=False)) for part in line)
                found.append([own if len(own) > 1 else None for own in forms])
                for statement in CHANGES if len(found) == 1 else ():
                    connection.execute(statement)
                if found[-1][1] and b'"note":"last"' in base64.b64decode(found[-1][1]["plain"]):
                    engine.kill()
    (FOLDER / f"{mode}.json.gz").write_bytes(gzip.compress(json.dumps(found).encode(), mtime=0))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, _Replicating(folder).running() as database:
        for each in MODES:
            _record(database, each)
