"""What is known of an operation without working out its steps."""

from enum import Flag, auto


class Effect(Flag):
    """What an instruction does beyond computing its destinations from its sources."""

    NONE = 0
    READS_CARRY = auto()
    WRITES_CARRY = auto()
    READS_MEMORY = auto()
    WRITES_MEMORY = auto()
    SYNCHRONISES = auto()  # waits for, signals or orders other threads or asynchronous work
    EXCHANGES = auto()  # its results depend on other lanes
    CONTROL = auto()  # may go elsewhere than to the next instruction
    OTHER = auto()  # touches state that is not modelled


CARRY_EFFECTS = Effect.READS_CARRY | Effect.WRITES_CARRY


class Trait(Flag):
    """What the engines need to know of an operation that its steps do not say, or that holds even if it is opaque."""

    NONE = 0
    BRANCHES = auto()  # to one of its targets, and never to the next operation where its guard holds
    LEAVES = auto()  # the routine: by a return, an exit or a trap
    TRAPS = auto()
    CALLS = auto()
    RECONVERGES = auto()  # lanes wait at it for those of their warp that are still on their way
    MAY_POLL = auto()  # a loop around it may be waiting for another thread
    REPACKS = auto()  # it copies, selects or permutes bits, whatever type it names
    COMPUTES_FLOAT = auto()  # so the payload of a NaN result is open
    FUSIBLE_PRODUCT = auto()  # the assembler may fuse such a product and such a sum into an fma
    FUSIBLE_SUM = auto()
    ROUNDED_PRODUCT = auto()  # it names a rounding, so no proof may count on a fusion across it
    ENDS_IN_PRODUCT = auto()  # its machine code does, so the assembler may fuse that with such a sum too
    STOPS_PRODUCTS = auto()  # the assembler fuses no product across it, even where it changes no number
    MATRIX_PRODUCT = auto()
    FRAGMENT_LAYOUT = auto()  # its meaning rests on a layout of matrix fragments that the ISA leaves to the device
    HOLDS_REGISTERS = auto()  # it goes on using its `held_registers` until a later operation waits for it
    USES_DESCRIPTOR = auto()  # of a tile in shared memory, which holds only the low 18 bits of its address
    RESIZES_REGISTERS = auto()  # it waits for registers, so whether it ends depends on the assembler's allocation
    AWAITS_GRID = auto()  # it waits until the grid before this one has ended, and its stores are visible
    ELECTS = auto()  # the ISA leaves open which lane it picks
    USES_TENSOR_MAP = auto()
    USES_HANDLE = auto()  # of a texture, a surface or a tensor map, which only the host can make
    READS_TEXTURE = auto()  # or a surface, which may lie in any buffer
    ONLY_WRITES_REGISTERS = auto()  # even where it is opaque, so a search for hazards can go on past it
    USES_TMEM = auto()  # tensor memory
    FENCES_TMEM = auto()  # it orders work on tensor memory with the synchronisation of threads
    CANCELS_CLUSTER = auto()  # it may take over the work of one that has not started
    USES_CLUSTER = auto()  # it is written for a cluster of several blocks
    CLUSTER_ADDRESS = auto()  # it uses or makes a shared address that may lie in another block
    REMAPS_ADDRESS = auto()  # it makes one


FUSIBLE = Trait.FUSIBLE_PRODUCT | Trait.FUSIBLE_SUM
