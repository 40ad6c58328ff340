"""A cluster cancels another that has not started, to do its work too.

The ISA does not say how the response is laid out. Here it is the index of that cluster's first block, and a flag.
"""

from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.steps import Access, Async, CancelCluster, MemoryStore, Queue
from ptxrw.ir.symbols import Special, content
from ptxrw.ir.types import TYPES
from ptxrw.isa.accesses import OWN_SHARED, access_at
from ptxrw.isa.builder import StepBuilder
from ptxrw.isa.families.copies import COUNTS_BYTES, in_each_block
from ptxrw.isa.families.mbarriers import ASYNCHRONOUS_EFFECTS, bytes_landed, mbarrier_at
from ptxrw.isa.forms import Form
from ptxrw.isa.table import instruction, trait
from ptxrw.terms.term import concat, constant, select

_MINIMUM_VERSION = "8.6 sm_100"
_QUERY = "clusterlaunchcontrol query_cancel"
_AXES = [f"get_first_ctaid::{axis}" for axis in "xyz"]
_TO_ALL = "multicast::cluster::all"
_RESPONSE_SIZE = 16
_LARGEST_CLUSTER = 16


@instruction(
    Form(
        f"clusterlaunchcontrol try_cancel async {{{OWN_SHARED}}} {COUNTS_BYTES} {{{_TO_ALL}}} b128",
        "[], []",
        _MINIMUM_VERSION,
        effects=ASYNCHRONOUS_EFFECTS | Effect.OTHER,
    )
)
def try_cancel(builder: StepBuilder) -> None:
    response = tuple(builder.result(32) for _ in range(4))
    builder.do(CancelCluster(response[:3], response[3]))
    receivers: list[tuple[Access, ...]] = [(access_at(builder, 0, _RESPONSE_SIZE), mbarrier_at(builder, 1))]
    if _TO_ALL in builder.spelling:
        blocks = content(Special("%cluster_nctarank", TYPES["u32"]))
        everyone = concat(constant(rank, 32).less(blocks) for rank in range(_LARGEST_CLUSTER))
        receivers = list(in_each_block(everyone, *receivers[0]))
    for target, mbarrier in receivers:
        signal = bytes_landed(mbarrier, constant(_RESPONSE_SIZE, 32))
        builder.do(Async(Queue.BULK, (MemoryStore(target, response),), signal))


@instruction(
    Form(f"{_QUERY} is_canceled pred b128", "T = T1", _MINIMUM_VERSION),
    Form(f"{_QUERY} get_first_ctaid v4 b32 b128", "{T} = T1", _MINIMUM_VERSION),
    Form(f"{_QUERY} {'|'.join(_AXES)} b32 b128", "T = T1", _MINIMUM_VERSION),
)
def query(builder: StepBuilder) -> None:
    *index, flag = builder.read(1).split(32)
    index = [select(flag.bit(0), each, builder.undefined(32)) for each in index]
    if "is_canceled" in builder.spelling:
        builder.write(0, flag.bit(0))
    elif axis := builder.spelling.choice("|".join(_AXES)):
        builder.write(0, index[_AXES.index(axis)])
    else:
        builder.write_vector(0, [*index, builder.undefined(32)])


trait(Trait.CANCELS_CLUSTER, "clusterlaunchcontrol", where=lambda spelling: "try_cancel" in spelling)
