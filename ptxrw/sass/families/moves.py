"""Moves and selections."""

from ptxrw.ir.effects import Trait
from ptxrw.sass.builder import SassBuilder
from ptxrw.sass.forms import SassForm
from ptxrw.sass.table import instruction
from ptxrw.terms.term import select


@instruction(SassForm("MOV|UMOV {64}", "r = v"), traits=Trait.REPACKS)
def move(builder: SassBuilder) -> None:
    builder.write(0, builder.read(1, 64 if builder.mnemonic.has("64") else 32))


@instruction(SassForm("SEL|USEL {64}", "r = v, v, p"), traits=Trait.REPACKS)
def choose(builder: SassBuilder) -> None:
    width = 64 if builder.mnemonic.has("64") else 32
    builder.write(0, select(builder.read(3), builder.read(1, width), builder.read(2, width)))
