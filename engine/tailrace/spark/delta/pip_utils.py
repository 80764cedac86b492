"""`delta.pip_utils`"""

from collections.abc import Sequence
from typing import Any


def configure_spark_with_delta_pip(
    spark_session_builder: Any, extra_packages: Sequence[str] | None = None
) -> Any:
    return spark_session_builder.config("spark.jars.packages", ",".join(extra_packages or ()))
