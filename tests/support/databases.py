"""A database of a test's own, on PostgreSQL, MariaDB or MySQL."""

import pytest

MYSQL_SERVERS = ["mariadb", pytest.param("mysql", marks=pytest.mark.long)]
EVERY_SERVER = ["postgres", *MYSQL_SERVERS]


class Database:
    def __init__(self, server, monkeypatch):
        self.server, self.name = server, server.make_database()
        self.connector = "postgres" if "POSTGRES_USER" in server.variables else "mysql"
        scheme = "postgresql" if self.connector == "postgres" else "mysql"
        self.url = f"jdbc:{scheme}://127.0.0.1:{server.port}/{self.name}"
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)

    def __call__(self, *statements):
        """Returns the rows of the last."""
        with self.server.connect(self.name) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else None

    def options(self, **more):
        return {self.connector: self.server.options(self.name, **more)}

    def is_table(self, name):
        return f"table_name = '{name}' AND table_schema IN ('public', '{self.name}')"

    def columns(self, table, facts):
        found = f"information_schema.columns WHERE {self.is_table(table)}"
        return self(f"SELECT {facts} FROM {found} ORDER BY ordinal_position")

    def add_user(self, *rights):
        """Its name is the database's, and its password is the server's."""
        by = "PASSWORD" if self.connector == "postgres" else "IDENTIFIED BY"
        self(f"CREATE USER {self.name} {by} '{self.server.password}'")
        for right in rights:
            self(f"GRANT {right} TO {self.name}")


def into(project, db, schema="k INT", sql="SELECT * FROM t", mode="append", **options):
    sink = db.options(**{"table": "out"} | options)
    return project.spec(project.source(schema), sql, sink=sink, outputMode=mode)


def joined(project, db, sql="SELECT d.* FROM t JOIN d", options=None, **origin):
    table = {"name": "d", **db.options(**origin), **(options or {})}
    return project.spec(project.source("k INT"), sql, tables=[table])
