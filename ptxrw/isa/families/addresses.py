"""Conversions between generic addresses and those of a state space, and between the blocks of a cluster."""

from ptxrw.ir.effects import Trait
from ptxrw.ir.spaces import ADDRESS_WIDTH, BLOCK_SHARED_STRIDE, WINDOW_SIZE, lies_in, window
from ptxrw.ir.symbols import Special, content
from ptxrw.ir.types import TYPES
from ptxrw.isa.accesses import CLUSTER_MINIMUM_VERSION, MEMORY_MINIMUM_VERSIONS, OWN_SHARED, SHARED, space_of
from ptxrw.isa.builder import NoMeaningError, StepBuilder
from ptxrw.isa.forms import Form, Spelling
from ptxrw.isa.table import computes, instruction, requires, trait
from ptxrw.terms.term import Term, concat

_SPACES = f"global|local|const|param|param::entry|{SHARED}"
_MINIMUM_VERSIONS = {**MEMORY_MINIMUM_VERSIONS, "param": "7.7 sm_70"}
_OFFSET_BITS = BLOCK_SHARED_STRIDE.bit_length() - 1
_RANK_BITS = WINDOW_SIZE.bit_length() - 1 - _OFFSET_BITS


def _generic(address: Term) -> Term:
    if address.width != ADDRESS_WIDTH:
        raise NoMeaningError
    return address


def _rank(shared_address: Term) -> Term:
    return shared_address.bits(_OFFSET_BITS, _RANK_BITS).resized(32)


@instruction(Form(f"cvta {{to}} {_SPACES} u32|u64", "T = T", minimum_versions=_MINIMUM_VERSIONS))
def convert_address(builder: StepBuilder) -> None:
    address = builder.read(1)
    start = window(space_of(builder.spelling)).resized(address.width)
    builder.write(0, address - start if "to" in builder.spelling else address + start)


@requires("cvta")
def address_of_the_space(builder: StepBuilder) -> None:
    space, address = space_of(builder.spelling), builder.read(1)
    generic = address if "to" in builder.spelling else address + window(space).resized(address.width)
    builder.require_convertible(generic, space)


@computes(
    Form(f"isspacep {_SPACES}", "pred = u64", minimum_versions=_MINIMUM_VERSIONS),
    Form(f"isspacep {_SPACES}", "pred = u32", minimum_versions=_MINIMUM_VERSIONS),
)
def is_in_space(spelling: Spelling, address: Term) -> Term:
    inside = lies_in(_generic(address), space_of(spelling))
    if spelling.choice(OWN_SHARED):
        return inside & _rank(address - window("shared")).equals(content(Special("%cluster_ctarank", TYPES["u32"])))
    return inside


@computes(Form("mapa {shared::cluster} u32|u64", "T = T, u32", CLUSTER_MINIMUM_VERSION))
def map_to_block(spelling: Spelling, address: Term, rank: Term) -> Term:
    if space_of(spelling) == "generic":
        return in_block(_generic(address) - window("shared"), rank) + window("shared")
    return in_block(address, rank)


def in_block(shared_address: Term, rank: Term) -> Term:
    return concat([shared_address.bits(0, _OFFSET_BITS), rank.bits(0, _RANK_BITS)]).resized(shared_address.width)


@computes(Form("getctarank {shared::cluster} u32|u64", "u32 = T", CLUSTER_MINIMUM_VERSION))
def block_rank(spelling: Spelling, address: Term) -> Term:
    return _rank(_generic(address) - window("shared") if space_of(spelling) == "generic" else address)


@requires("mapa|getctarank", where=lambda spelling: space_of(spelling) == "generic")
def address_of_shared_memory(builder: StepBuilder) -> None:
    builder.require_convertible(_generic(builder.read(1)), "shared")


def in_one_block(first: Term, second: Term) -> Term:
    """Whether two addresses of shared memory, generic or not, lie in the same block."""
    return _rank(first).equals(_rank(second))


def in_own_block(address: Term) -> Term:
    """Whether an address of shared memory, generic or not, lies in the block of the thread."""
    return _rank(address).equals(content(Special("%cluster_ctarank", TYPES["u32"])))


trait(Trait.CLUSTER_ADDRESS | Trait.REMAPS_ADDRESS, "mapa")
trait(Trait.CLUSTER_ADDRESS, "getctarank")
trait(Trait.CLUSTER_ADDRESS, where=lambda spelling: "shared::cluster" in str(spelling))
# A copy names `.shared::cluster` even for its own block.
trait(Trait.USES_CLUSTER, where=lambda spelling: "cluster" in str(spelling) and spelling.opcode != "cp")
