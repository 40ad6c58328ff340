"""Comparison and selection of floats."""

from ptxrw.ir.effects import Trait
from ptxrw.isa.families.comparison import combined_outcome, outcomes_of, set_value
from ptxrw.isa.forms import Spelling
from ptxrw.sass.builder import SassBuilder
from ptxrw.sass.float_operands import float_sources, float_type, read_bits
from ptxrw.sass.forms import Mnemonic, SassForm
from ptxrw.sass.table import instruction
from ptxrw.terms.floats import F64, bits
from ptxrw.terms.term import select

_COMPARISON = "EQ|NE|LT|LE|GT|GE|EQU|NEU|LTU|LEU|GTU|GEU|NUM|NAN AND|OR|XOR"


def _cousin(mnemonic: Mnemonic, opcode: str, *types: str) -> Spelling:
    """The relations, the ways to combine and `.ftz` have the same names in PTX."""
    modifiers = (each.lower() for each in mnemonic.modifiers if each not in ("BF", "BF16_V2"))
    return Spelling.of(".".join((opcode, *modifiers, *types)))


@instruction(
    SassForm(f"FSETP|UFSETP {_COMPARISON} {{FTZ}}", "p, p = v, v, p"),
    SassForm(f"DSETP {_COMPARISON}", "p, p = v, v, p"),
    SassForm(f"HSETP2 {{BF16_V2}} {_COMPARISON} {{FTZ}}", "p, p = v, v, i?, p"),
)
def set_predicates(builder: SassBuilder) -> None:
    """The second destination takes the high lane's outcome or, where there is one lane, the opposite outcome."""
    spelling = _cousin(builder.mnemonic, "setp", float_type(builder.mnemonic))
    first, *high = outcomes_of(spelling, *float_sources(builder, 2))
    builder.types = spelling.types
    for index, outcome in enumerate((first, high[0] if high else ~first)):
        builder.write(index, combined_outcome(spelling, outcome, builder.read(len(builder.operands) - 1)))


@instruction(
    SassForm(f"FSET|UFSET BF {_COMPARISON} {{FTZ}}", "r = v, v, p"),
    SassForm(f"HSET2 {{BF16_V2}} {{BF}} {_COMPARISON} {{FTZ}}", "r = v, v, i?, p"),
)
def set_register(builder: SassBuilder) -> None:
    """True is 1.0 with `.BF`, and otherwise all ones."""
    compared = float_type(builder.mnemonic)
    spelling = _cousin(builder.mnemonic, "set", compared if builder.mnemonic.has("BF") else "u32", compared)
    builder.types = spelling.types
    builder.write(0, set_value(spelling, *float_sources(builder, 2), builder.read(len(builder.operands) - 1)))


@instruction(SassForm("DSETP MIN|MAX AND", "p, p = v, v, p"))
def find_extreme_double(builder: SassBuilder) -> None:
    """Says whether the first source is the one to pick, and whether both are NaNs. -0 is less than +0."""
    a, b = float_sources(builder, 2)
    wins = bits.precedes(a, b) if builder.mnemonic.has("MIN") else bits.precedes(b, a)
    a_is_nan, b_is_nan = bits.is_nan(F64, a), bits.is_nan(F64, b)
    builder.write(0, ~a_is_nan & (b_is_nan | wins) & builder.read(4))
    builder.write(1, a_is_nan & b_is_nan & builder.read(4))


@instruction(SassForm("FSEL|UFSEL", "r = v, v, p"), traits=Trait.REPACKS)
def choose_float(builder: SassBuilder) -> None:
    builder.write(0, select(builder.read(3), read_bits(builder, 1), read_bits(builder, 2)))
