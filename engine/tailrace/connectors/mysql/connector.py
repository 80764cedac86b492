"""The connector for MySQL and MariaDB."""

from tailrace.connectors.mysql.origin import opened
from tailrace.connectors.mysql.target import MysqlTarget
from tailrace.connectors.relational.sink import sink_connector
from tailrace.connectors.relational.table import table_connector

TARGET = MysqlTarget
SINK = sink_connector(TARGET)
TABLE = table_connector(opened)
