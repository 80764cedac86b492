"""A built-in connector needs its own folder and one registration, and no other change."""

import json
import subprocess
import sys

import yaml

REGISTRATION = '''
from tailrace.spec import cel
from tailrace.spec.connectors.options import Declaration, Role, Secret, SinkOptions, SourceOptions


class DiceTable(SourceOptions):
    sides: int = 6
    """How many sides the die has."""

    @classmethod
    def has_own_schema(cls, format_name):
        return True


class LedgerSink(SinkOptions):
    is_append_only = True
    variable_prefix = "LEDGER"
    crd_fields = cel.HOST | cel.CREDENTIALS
    crd_rules = [cel.HOST_ALONE]

    host: str
    """Where the ledger is."""
    credentials_secret: str | None = None
    """The Secret with the key `token`."""

    def secrets(self):
        return {"TOKEN": Secret(self.credentials_secret, "token")}


CONNECTORS = [
    Declaration(
        name="ledger",
        table=Role(DiceTable, "The sides of a die."),
        sink=Role(LedgerSink, "Post rows to a ledger."),
    )
]
'''
CODE = """
import pyarrow as pa

from tailrace.connectors.outbox import OutboxWriter, read_outbox
from tailrace.connectors.protocols.sinks import Sink, SinkConnector
from tailrace.connectors.protocols.tables import TableConnector, TableVersion
from tailrace.spec.connectors.ledger import DiceTable, LedgerSink

POSTED = []


def read(spec, storage, request, known):
    sides = spec.options_as(DiceTable).sides
    return TableVersion(request.table([pa.array(range(1, sides + 1), pa.int32())], sides), "")


class Ledger(Sink):
    def __init__(self, context):
        self.checkpoint, self.host = context.checkpoint, context.spec.options_as(LedgerSink).host

    def writer(self, batch, partition):
        return OutboxWriter(self.checkpoint, batch)

    def publish(self, batch, parts):
        for rows in read_outbox(self.checkpoint, parts):
            POSTED.extend((self.host, v) for v in rows["v"].to_pylist())


TABLE = TableConnector(read=read, find_schema=lambda spec, storage: "v INT")
SINK = SinkConnector(sink=Ledger)
"""
USE = """
import json, sys
import tailrace.connectors, tailrace.spec.connectors

root = sys.argv[1]
tailrace.spec.connectors.__path__.append(f"{root}/spec")
tailrace.connectors.__path__.append(f"{root}/connectors")

from tailrace.errors import QueryError
from tailrace.spec import crd, editor_schema, reference
from tailrace.spec.loader import validated
from tailrace.spec.variables import secret_variables

spec = {
    "sources": [{"name": "t", "files": {"path": f"{root}/in"}, "schema": "v INT"}],
    "tables": [{"name": "die", "ledger": {"sides": 4}}],
    "sql": "SELECT v FROM t JOIN die USING (v)",
    "sink": {"ledger": {"host": "books", "credentialsSecret": "login"}},
    "checkpoint": {"location": f"{root}/checkpoint"},
}
seen = {"crd": crd.render(), "page": reference.render(), "editor": editor_schema.render("manifest")}
seen["variables"] = secret_variables(validated({"spec": spec}).spec)
try:
    validated({"spec": spec | {"outputMode": "update"}})
except QueryError as error:
    seen["refusal"] = str(error)
seen["is_light"] = not {"pyarrow", "tailrace.connectors.ledger"} & sys.modules.keys()

from tailrace.connectors.ledger.connector import POSTED
from tests.support.local import run

run(spec, executors=1)
print(json.dumps(seen | {"posted": POSTED}))
"""


def test_a_new_connector_reaches_the_manifest_the_crd_the_reference_and_the_engine(project):
    project.add([{"v": 3}, {"v": 5}])
    project.add(REGISTRATION.encode(), "ledger.py", project.root / "spec")
    project.add(b"", "__init__.py", project.root / "connectors/ledger")
    project.add(CODE.encode(), "connector.py", project.root / "connectors/ledger")
    seen = json.loads(subprocess.check_output([sys.executable, "-c", USE, project.root]))

    assert seen["posted"] == [["books", 3]]
    assert seen["is_light"]
    assert seen["variables"] == [["LEDGER_TOKEN_LEDGER", "login", "token", False]]
    assert "ledger cannot take outputMode update" in seen["refusal"]
    assert "| `ledger` | object |  | Post rows to a ledger. |" in seen["page"]
    assert "| `sides` | integer | `6` | How many sides the die has. |" in seen["page"]
    assert {"required": ["ledger"]} in json.loads(seen["editor"])["$defs"]["Table"]["oneOf"]

    [version] = yaml.safe_load(seen["crd"])["spec"]["versions"]
    spec = version["schema"]["openAPIV3Schema"]["properties"]["spec"]
    sink = spec["properties"]["sink"]
    assert sink["properties"]["ledger"]["properties"]["host"]["maxLength"] == 253
    assert "name or address alone" in rules(sink["properties"]["ledger"])
    assert "has(self.ledger) ? 1 : 0" in rules(sink)
    assert "files and ledger take only outputMode append" in rules(spec)


def rules(schema):
    return str(schema["x-kubernetes-validations"])
