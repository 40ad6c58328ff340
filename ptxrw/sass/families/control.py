"""Branches, convergence barriers, calls and the ways to leave."""

from collections.abc import Sequence

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.effects import Trait
from ptxrw.ir.recorder import NoMeaningError
from ptxrw.ir.spaces import ADDRESS_WIDTH
from ptxrw.ir.steps import Assign, Call, Exchange, Jump, Leave
from ptxrw.ir.symbols import Callee
from ptxrw.sass.banks import address_of
from ptxrw.sass.builder import SassBuilder
from ptxrw.sass.disassembly import INSTRUCTION_SIZE, MachineInstruction
from ptxrw.sass.forms import SassForm
from ptxrw.sass.operands import CodeLabel, Core, Immediate, Location, RegisterName, SassOperand, parse_operands
from ptxrw.sass.table import instruction
from ptxrw.terms.term import Term, constant, select

# The first register and the width of each argument of the driver's functions, and the width of the result.
_DRIVER_FUNCTIONS = {
    "vprintf": (((4, 64), (6, 64)), 32),
    "malloc": (((4, 64),), 64),
    "free": (((4, 64),), 0),
    "__assertfail": (((4, 64), (6, 64), (8, 32), (10, 64), (12, 64)), 0),
}


def _label(builder: SassBuilder, index: int) -> str:
    core = builder.operand(index).core
    assert isinstance(core, CodeLabel)
    return core.name


def _position(builder: SassBuilder, index: int) -> int:
    return builder.code.position_of(builder.code.offset_of(_label(builder, index)))


def _next_offset(builder: SassBuilder) -> int:
    return builder.instruction.offset + INSTRUCTION_SIZE


def _branch_if(builder: SassBuilder, condition: Term, index: int) -> None:
    following = builder.code.position_of(_next_offset(builder))
    builder.do(Jump((following, _position(builder, index)), condition.resized(32)))


def _jump_through(builder: SassBuilder, address: Term, positions: Sequence[tuple[int, int]]) -> None:
    """Goes to the position that belongs to the address. Any other address is a fault."""
    if not positions:
        raise NoMeaningError
    index = constant(len(positions), 32)
    for number, (candidate, _) in enumerate(positions):
        index = select(address.equals(candidate), constant(number, 32), index)
    if len(positions) == 1:
        builder.require(address.equals(positions[0][0]), "its register holds the one address that it can go to")
        index = constant(0, 32)
    builder.do(Jump(tuple(position for _, position in positions), index))


@instruction(SassForm("BRA {U}", "p?, label"), traits=Trait.BRANCHES)
def branch(builder: SassBuilder) -> None:
    """`.U` is for a uniform predicate."""
    if builder.has(0):
        builder.condition &= builder.read(0)
    builder.do(Jump((_position(builder, 1),), constant(0, 32)))


@instruction(SassForm("BRA U ANY", "label"), traits=Trait.BRANCHES)
def branch_together(builder: SassBuilder) -> None:
    """All active lanes branch if the guard holds in any of them.

    ptxas loops with it until an instruction of the uniform datapath has served each lane, and a lane that has been
    served does nothing more in the loop. So here it leaves, and the first lane of each round is the one being served.
    """
    builder.do(Jump((_position(builder, 0),), constant(0, 32)))


@instruction(SassForm("BRA DIV|CONV", "p?, r?, label"), traits=Trait.BRANCHES)
def branch_on_divergence(builder: SassBuilder) -> None:
    """The warp has converged if its active lanes are those of the mask."""
    if builder.has(0):
        builder.condition &= builder.read(0)
    present = builder.result(WARP_SIZE)
    builder.do(Exchange(None, present))
    has_converged = present.equals(builder.read(1) if builder.has(1) else -1)
    _branch_if(builder, has_converged if builder.mnemonic.has("CONV") else ~has_converged, 2)


@instruction(SassForm("BRX|BRXU", "r, i?"), traits=Trait.BRANCHES)
def branch_indirectly(builder: SassBuilder) -> None:
    """The cubin lists the targets."""
    code = builder.code
    offset = builder.read(0, ADDRESS_WIDTH) + (_next_offset(builder) + (builder.constant(1) if builder.has(1) else 0))
    targets = dict.fromkeys(code.indirect_targets.get(builder.instruction.offset, ()))
    _jump_through(builder, offset, [(each, code.position_of(each)) for each in targets])


@instruction(
    SassForm("BSSY {RECONVERGENT|RELIABLE}", "any, label"),
    SassForm("BREAK {RELIABLE}", "p?, any"),
)
def keep_convergence_barrier(builder: SassBuilder) -> None:
    """The engines let divergent lanes meet again at the first instruction that they share, so they need no record."""


@instruction(SassForm("BSYNC {RECONVERGENT|RELIABLE}", "any"), traits=Trait.RECONVERGES)
def reconverge(builder: SassBuilder) -> None:
    """The trait has the lanes wait here."""


@instruction(SassForm("BMOV 32 {CLEAR}", "any = any"))
def move_convergence_barrier(builder: SassBuilder) -> None:
    """A function saves its caller's barriers in registers, and puts them back."""
    cores = [builder.operand(index).core for index in (0, 1)]
    match [core.file if isinstance(core, RegisterName) else None for core in cores]:
        case ["R", "B"]:
            builder.write(0, builder.undefined(32))
        case ["B", _]:
            pass
        case _:
            raise NoMeaningError


@instruction(SassForm("LEPC", "r = label?"))
def load_code_address(builder: SassBuilder) -> None:
    offset = builder.code.offset_of(_label(builder, 1)) if builder.has(1) else builder.instruction.offset
    builder.write(0, constant(builder.code.function.section_address + offset, ADDRESS_WIDTH))


def _code_address(builder: SassBuilder) -> Term:
    """Returns where a call or a return through a register goes. With `.REL` that counts from a function."""
    address = builder.read(0, ADDRESS_WIDTH)
    if not builder.mnemonic.has("REL"):
        return address + (builder.constant(1) if builder.has(1) else 0)
    if (base := builder.code.module.functions.get(_label(builder, 1))) is None:
        raise NoMeaningError
    return address + base.address


@instruction(SassForm("CALL REL|ABS NOINC", "label"))
def call(builder: SassBuilder) -> None:
    """ptxas also uses a call, which never returns, as a branch to a plain label."""
    if (name := _label(builder, 0)) in _DRIVER_FUNCTIONS and name not in builder.code.module.functions:
        _call_driver(builder, Callee(name))
        return
    callees = builder.code.callees.get(builder.instruction.offset)
    builder.traits |= Trait.BRANCHES
    builder.do(Jump((callees[0].position if callees else _position(builder, 0),), constant(0, 32)))


@instruction(SassForm("CALL REL NOINC", "r, label"), SassForm("CALL ABS NOINC", "r, i?"))
def call_indirectly(builder: SassBuilder) -> None:
    address = _code_address(builder)
    if imported := _imported_function(builder):
        builder.require(address.equals(address_of(imported)), f"its register holds the address of {imported.name}")
        _call_driver(builder, imported)
        return
    callees = builder.code.callees.get(builder.instruction.offset, ())
    builder.traits |= Trait.BRANCHES
    _jump_through(builder, address, [(each.function.address, each.position) for each in callees])


def _imported_function(builder: SassBuilder) -> Callee | None:
    """Guesses which of the driver's functions is called: the one whose address was last loaded.

    A load before an earlier call counts only if it is into the very register of this one.
    """
    is_beyond_a_call = False
    for above in builder.code.before(builder.instruction) if builder.mnemonic.has("ABS") else ():
        is_beyond_a_call |= above.mnemonic.startswith("CALL")
        match [each.core for each in parse_operands(above.operands)]:
            case [register, Location(indices, offset, "c", SassOperand(Immediate(4)))]:
                offset += sum(_last_constant(builder, above, each.core) for each in indices)
                is_relevant = not is_beyond_a_call or register == builder.operand(0).core
                if is_relevant and (callee := builder.scope.banks.imported_at(offset)):
                    return callee
    return None


def _last_constant(builder: SassBuilder, reader: MachineInstruction, register: Core) -> int:
    """Returns the constant that was last moved into a register, above an instruction."""
    for above in builder.code.before(reader):
        match [each.core for each in parse_operands(above.operands)]:
            case [written, *_, Immediate(value)] if written == register and "MOV" in above.mnemonic:
                return value
    return 0


def _call_driver(builder: SassBuilder, callee: Callee) -> None:
    if callee.name not in _DRIVER_FUNCTIONS:
        raise NoMeaningError
    places, width = _DRIVER_FUNCTIONS[callee.name]
    arguments = tuple(builder.value_of(RegisterName("R", first), bits) for first, bits in places)
    results = (builder.result(width),) if width else ()
    builder.traits |= Trait.CALLS
    builder.do(Call(callee, arguments, results))
    for number, word in enumerate((word for result in results for word in result.split(32)), 4):
        builder.do(Assign(builder.scope.register(f"R{number}"), word))


@instruction(SassForm("RET REL NODEC", "r, label"), SassForm("RET ABS NODEC", "r, i?"), traits=Trait.BRANCHES)
def return_to_caller(builder: SassBuilder) -> None:
    sites = [
        (caller.function.section_address + offset, caller.position_of(offset))
        for caller, offset in builder.code.returns
    ]
    if len(dict(sites)) < len(sites):  # two copies of one caller, which the address cannot tell apart
        raise NoMeaningError
    _jump_through(builder, _code_address(builder), sites)


@instruction(SassForm("EXIT", "p?"), traits=Trait.LEAVES)
def end_thread(builder: SassBuilder) -> None:
    if builder.has(0):
        builder.condition &= builder.read(0)
    builder.do(Leave("exit"))


@instruction(SassForm("BPT TRAP", "i"), traits=Trait.LEAVES | Trait.TRAPS)
def trap(builder: SassBuilder) -> None:
    builder.do(Leave("trap"))
