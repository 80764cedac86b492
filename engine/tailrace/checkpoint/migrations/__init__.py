"""Everything that is known about checkpoint formats 1 and 2.

A record in an old format is converted as it is read, so a reader writes nothing and a crash cannot
leave a record half converted. The first query to start on the checkpoint replaces its metadata.
"""

from tailrace.checkpoint.migrations.pickles import unpickled
from tailrace.checkpoint.migrations.records import migrate_record
from tailrace.checkpoint.migrations.state import comparable

__all__ = ["comparable", "migrate_record", "unpickled"]
