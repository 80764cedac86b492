"""The functions that a manifest names."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib.machinery import PathFinder, SourceFileLoader
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

import pyarrow as pa

from tailrace.datatypes import Type, utf8
from tailrace.errors import Refused, UserCodeError, suggest
from tailrace.operators.python.base import CallContext, user_code
from tailrace.spec.functions import Function
from tailrace.spec.python import require_valid_python


def check_functions(functions: Sequence[Function], folder: Path) -> None:
    """Checks that each function's code exists, without running it."""
    for n, function in enumerate(functions):
        place, top = f"spec.functions[{n}]", (function.module or "").partition(".")[0]
        if function.file:
            require_valid_python(folder / function.file, f"{place}.file")
        elif not (PathFinder.find_spec(top, [str(folder)]) or importlib.util.find_spec(top)):
            raise Refused(f"{place}.module: {top} is neither installed nor in {folder}.")


class FunctionLibrary:
    """One query's functions. Each process loads those that it calls, once."""

    def __init__(self) -> None:
        self._files: dict[Path, ModuleType] = {}
        self._functions: dict[str, Callable[..., Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return FunctionLibrary, ()

    def function(self, spec: Function, folder: Path) -> Callable[..., Any]:
        if spec.name not in self._functions:
            module, name = self._module(spec, folder), spec.attribute or spec.name
            if not hasattr(module, name.partition(".")[0]):
                known = [each for each in vars(module) if not each.startswith("_")]
                raise Refused(
                    f"The function {spec.name}: {spec.file or spec.module} has no {name}."
                    f"{suggest(name, known)}"
                )
            found = attrgetter(name)(module)
            is_made = spec.factory or isinstance(found, type)
            if spec.options and not is_made:
                raise Refused(
                    f"The function {spec.name} has options, so it must be a class or factory."
                )
            self._functions[spec.name] = found(**spec.options) if is_made else found
        return self._functions[spec.name]

    def _module(self, spec: Function, folder: Path) -> ModuleType:
        path = folder / (spec.file or "-")
        if str(path.parent) not in sys.path:
            sys.path.insert(0, str(path.parent))
        if spec.module:
            return importlib.import_module(spec.module)
        if path not in self._files:
            own_file = getattr(sys.modules.get(path.stem), "__file__", None)
            is_taken = path.stem in sys.modules and own_file != str(path)
            loader = SourceFileLoader(f"_{path.stem}_" if is_taken else path.stem, str(path))
            module = sys.modules[loader.name] = ModuleType(loader.name)
            module.__file__ = loader.path
            exec(loader.source_to_code(path.read_bytes(), path), vars(module))
            self._files[path] = module
        return self._files[path]


@dataclass(frozen=True)
class DeclaredFunction:
    name: str
    parameters: tuple[Type, ...]
    result: Type
    spec: Function = field(compare=False)
    library: FunctionLibrary = field(compare=False)
    is_iterator = False

    def __call__(self, batches: Iterator[pa.Table], place: CallContext) -> Iterator[pa.Array]:
        for rows in batches:
            function = self.library.function(self.spec, place.folder)
            columns = [
                column.combine_chunks().view(kind.arrow())
                for column, kind in zip(utf8.repaired(rows).columns, self.parameters, strict=True)
            ]
            with user_code():
                result = self._called(function, columns, len(rows))
            try:
                yield _array(result, self.result.arrow(), self.spec.kind).view(
                    self.result.internal()
                )
            except (pa.ArrowException, TypeError, ValueError, OverflowError, KeyError) as error:
                raise UserCodeError(
                    f"The function {self.name} returned what is no {self.result}: {error}. Change "
                    "it, or its `returns`."
                ) from None

    def _called(self, function: Callable[..., Any], columns: list[pa.Array], count: int) -> Any:
        if self.spec.kind == "arrow":
            return function(*columns)
        if self.spec.kind == "pandas":
            return function(*(column.to_pandas(maps_as_pydicts="lossy") for column in columns))
        values = [column.to_pylist(maps_as_pydicts="lossy") for column in columns]
        return [function(*row) for row in (zip(*values, strict=True) if values else [()] * count)]


def _array(result: Any, layout: pa.DataType, kind: str) -> pa.Array:
    if hasattr(result, "columns") and pa.types.is_struct(layout):  # A DataFrame or a table.
        members = [_array(result[f.name], f.type, kind) for f in layout]
        return pa.StructArray.from_arrays(members, fields=layout)
    if not isinstance(result, pa.Array | pa.ChunkedArray):
        # Asking for an integer type would truncate 1.5 to 1.
        wanted = None if pa.types.is_integer(layout) else layout
        result = pa.array(result, wanted, from_pandas=kind == "pandas")
    return (result.combine_chunks() if isinstance(result, pa.ChunkedArray) else result).cast(layout)
