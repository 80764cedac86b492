"""Records the names and defaults of real Spark's SQL settings, internal ones included.

python -m tests.answers.settings
"""

import sys
from pathlib import Path

from tests.answers import recording

DEFAULTS = Path(__file__).parents[2] / "engine/tailrace/spark/connect/settings/defaults.properties"
_HEAD = "# Spark's settings below spark.sql., recorded by `python -m tests.answers.settings`.\n"
_OF_THE_MACHINE = ("warehouse.dir", "session.timeZone", "maven.additionalRemoteRepositories")


def _record():
    internal = recording.session()._jvm.org.apache.spark.sql.internal
    fresh, lines = internal.SQLConf(), []
    for entry in getattr(getattr(internal, "SQLConf$"), "MODULE$").getConfigEntries().toArray():
        if (name := entry.key().removeprefix("spark.sql.")) != entry.key():
            value = None if name in _OF_THE_MACHINE else fresh.getConfString(entry.key())
            lines.append(name if value in (None, "<undefined>") else f"{name}={value}")
    DEFAULTS.write_text(_HEAD + "".join(f"{line}\n" for line in sorted(lines)))


if __name__ == "__main__":
    if sys.argv[1:] == ["in-spark"]:
        _record()
    else:
        recording.in_spark("tests.answers.settings", "in-spark")
