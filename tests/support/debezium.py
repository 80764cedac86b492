"""The table that Debezium's recorded events are of."""

from datetime import UTC, date, datetime
from decimal import Decimal

SOURCE = {
    "format": "debezium",
    "primaryKey": ["id", "day"],
    "schema": "id INT, day DATE, amount DECIMAL(10, 2), whole DECIMAL(12), free DECIMAL(9, 4), "
    "at TIMESTAMP_NTZ, at_ms TIMESTAMP_NTZ, zoned TIMESTAMP, days ARRAY<DATE>, note STRING, "
    "data BINARY",
}
_DAY = date(2024, 3, 1)
ROWS = [
    (
        *(1, _DAY, Decimal(0), Decimal(1234), Decimal("0.125")),
        *(datetime(2024, 3, 1, 12, 0, 0, 123456), datetime(2024, 3, 1, 12, 0, 0, 123000)),
        datetime(2024, 3, 1, 12, 0, 0, 500000, UTC),
        *([date(1969, 12, 31), date(2000, 1, 1)], "n" * 3000, b"d" * 3000),
    ),
    (
        *(2, date(1960, 1, 1), Decimal("-99999999.99"), Decimal(-1), Decimal(-100)),
        *(datetime(1950, 1, 1), datetime(9999, 12, 31), None, [], "é", b"\xff"),
    ),
    (5, _DAY, *[None] * 9),
    (6, _DAY, *[None] * 7, "last", None),
]
"""As they are after the last event."""
