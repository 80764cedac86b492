"""DataFrame operations, by family. One that is not here is refused."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")  # Importing a family registers it.
