"""The built-in connectors' options. A module here registers those in its `CONNECTORS`."""

import importlib
import pkgutil
from functools import cache
from operator import attrgetter

from tailrace.spec.connectors.options import Declaration


@cache
def declared() -> list[Declaration]:
    names = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    modules = map(importlib.import_module, names)
    found = (each for module in modules for each in getattr(module, "CONNECTORS", ()))
    return sorted(found, key=attrgetter("name"))
