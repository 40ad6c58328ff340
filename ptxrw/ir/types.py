"""PTX's types."""

from dataclasses import dataclass
from enum import Enum


class TypeKind(Enum):
    PREDICATE = "predicate"
    BITS = "untyped"
    UNSIGNED = "unsigned"
    SIGNED = "signed"
    FLOAT = "floating-point"
    OPAQUE = "opaque"


@dataclass(frozen=True, slots=True, eq=False)
class Type:
    name: str
    kind: TypeKind
    width: int  # of all lanes together, as a register holds them
    lanes: int = 1

    @property
    def signed(self) -> bool:
        return self.kind is TypeKind.SIGNED

    @property
    def lane_width(self) -> int:
        return self.width // self.lanes

    @property
    def size(self) -> int:
        """In bytes."""
        return (self.width + 7) // 8

    def __str__(self) -> str:
        return f".{self.name}"


_MINIFLOAT_WIDTHS = {
    "e4m3": 8,
    "e5m2": 8,
    "e2m3": 8,
    "e3m2": 8,
    "e2m1": 4,
    "e2m1p4": 8,
    "ue8m0": 8,
    "ue4m3": 8,
    "ue5m3": 8,
    "s2f6": 8,
}
_SCALARS = [
    Type("pred", TypeKind.PREDICATE, 1),
    *(Type(f"b{width}", TypeKind.BITS, width) for width in (1, 8, 16, 32, 64, 128)),
    *(Type(f"u{width}", TypeKind.UNSIGNED, width) for width in (2, 4, 8, 16, 32, 64)),
    *(Type(f"s{width}", TypeKind.SIGNED, width) for width in (2, 4, 8, 16, 32, 64)),
    *(Type(f"f{width}", TypeKind.FLOAT, width) for width in (16, 32, 64)),
    Type("bf16", TypeKind.FLOAT, 16),
    Type("tf32", TypeKind.FLOAT, 32),
    *(Type(name, TypeKind.FLOAT, width) for name, width in _MINIFLOAT_WIDTHS.items()),
    *(Type(name, TypeKind.OPAQUE, 64) for name in ("texref", "samplerref", "surfref")),
]
_PACKED = {
    2: {"u16", "s16", "f16", "bf16", "f32", *_MINIFLOAT_WIDTHS},
    4: {"u8", "s8", *_MINIFLOAT_WIDTHS},
}

TYPES = {scalar.name: scalar for scalar in _SCALARS} | {
    f"{scalar.name}x{lanes}": Type(f"{scalar.name}x{lanes}", scalar.kind, scalar.width * lanes, lanes)
    for lanes, names in _PACKED.items()
    for scalar in _SCALARS
    if scalar.name in names
}


def lane_type(packed: Type) -> Type:
    return TYPES[packed.name.removesuffix(f"x{packed.lanes}")]
