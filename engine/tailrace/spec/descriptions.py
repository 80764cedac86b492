"""JSON schemas with the text below each field as its description.

Pydantic can read those too, but then parses the source at each start of every process.
"""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic import BaseModel


def described_schema(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema()
    for name, part in [(model.__name__, schema), *schema.get("$defs", {}).items()]:
        if "properties" in part:
            texts = _texts(described := model_named(name))
            for key, field in described.model_fields.items():
                if key in texts:
                    part["properties"][field.alias or key]["description"] = texts[key]
    return schema


def model_named(name: str) -> type[BaseModel]:
    return {each.__name__: each for each in _models_below(BaseModel)}[name]


def _models_below(model: type[BaseModel]) -> list[type[BaseModel]]:
    below = [each for child in model.__subclasses__() for each in _models_below(child)]
    return [model, *below] if model.__module__.startswith(__package__) else below


def _texts(model: type[BaseModel]) -> dict[str, str]:
    texts = {}
    for base in reversed(model.__mro__):
        if base.__module__.startswith(__package__):
            for pair in pairwise(_class_bodies(base.__module__).get(base.__name__, [])):
                match pair:
                    case ast.AnnAssign(ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                        texts[key] = inspect.cleandoc(text)
    return texts


@cache
def _class_bodies(module: str) -> dict[str, list[ast.stmt]]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {each.name: each.body for each in tree.body if isinstance(each, ast.ClassDef)}
