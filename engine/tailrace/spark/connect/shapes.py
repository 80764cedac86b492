"""What a Spark schema says beyond the types: what can be null, and columns' metadata."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from pyspark.sql import types as spark


@dataclass(frozen=True)
class Shape:
    nullable: bool = True
    parts: tuple[Shape, ...] | None = None
    """Of the fields, the element, or the key and value. None if unknown; empty for a NULL's."""
    metadata: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, kind: spark.DataType, nullable: bool = True) -> Shape:
        match kind:
            case spark.StructType():
                own = (replace(cls.of(f.dataType, f.nullable), metadata=f.metadata) for f in kind)
                return cls(nullable, tuple(own))
            case spark.ArrayType():
                return cls(nullable, (cls.of(kind.elementType, kind.containsNull),))
            case spark.MapType():
                value = cls.of(kind.valueType, kind.valueContainsNull)
                return cls(nullable, (cls.of(kind.keyType, False), value))
        return cls(nullable)

    def part(self, index: int) -> Shape:
        return self.parts[index] if self.parts and index < len(self.parts) else Shape()

    def or_null(self, nullable: bool = True) -> Shape:
        return replace(self, nullable=self.nullable or nullable)

    def onto(self, kind: Any) -> Any:
        """Marks PySpark's type, which so far lets everything be null."""
        match kind:
            case spark.StructType():
                for n, each in enumerate(kind.fields):
                    each.nullable, each.metadata = self.part(n).nullable, self.part(n).metadata
                    self.part(n).onto(each.dataType)
            case spark.ArrayType():
                kind.containsNull = self.part(0).nullable
                self.part(0).onto(kind.elementType)
            case spark.MapType():
                kind.valueContainsNull = self.part(1).nullable
                self.part(0).onto(kind.keyType)
                self.part(1).onto(kind.valueType)
        return kind
