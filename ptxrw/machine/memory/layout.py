"""Where a launch's buffers, parameters, variables and functions lie, and what they hold at first."""

from collections.abc import Iterable
from functools import cached_property

from ptxrw.ir.effects import Trait
from ptxrw.ir.matrices import DESCRIPTOR_REACH
from ptxrw.ir.program import Program, Routine, parameters_of
from ptxrw.ir.symbols import Relocation, Variable
from ptxrw.launch import Launch
from ptxrw.launch.contents import contents_of
from ptxrw.launch.native_maps import encode_native_map
from ptxrw.launch.parameters import Filled, fill_globals, fill_held_maps, fill_parameters
from ptxrw.launch.tensor_maps import encode_map
from ptxrw.machine.kernels import settable_variables, slots_of
from ptxrw.machine.memory.regions import FUNCTIONS, AddressSpace, Arrangement, LaunchValue, Region, windows_of
from ptxrw.undecided import UndecidedError

DYNAMIC_SHARED_ALIGNMENT = 16
_TILING = Trait.USES_DESCRIPTOR | Trait.USES_TENSOR_MAP
_SWIZZLE_ALIGNMENT = 1024
_RESERVED_SIZE = 1024
RESERVED_NAME = "reserved memory"
RESERVED_OFFSETS = {"%reserved_smem_offset_0": 0, "%reserved_smem_offset_1": 64}
_WORKSPACE_SIZE = 8
WORKSPACE_HALVES = {"%envreg1": 32, "%envreg2": 0}  # where each half of its address starts


class Layout:
    """The address map of a launch. Local memory is not in it, since it comes and goes with calls."""

    def __init__(
        self, program: Program, kernel: Routine, launch: Launch, arrangement: Arrangement = Arrangement.APART
    ) -> None:
        self._program = program
        self._dynamic_size = launch.shared
        self._encode_map = encode_native_map if program.is_machine_code else encode_map
        self.dynamic_shared: Region | None = None
        entries = reversed(FUNCTIONS) if arrangement is Arrangement.HIGH else FUNCTIONS
        self._functions = dict(zip(entries, program.callees, strict=False))
        self._function_addresses = {name: address for address, name in self._functions.items()}
        self._regions: dict[Variable, Region] = {}
        self.spaces = {space: AddressSpace(space) for space in ("global", "const", "param", "shared")}
        self.buffers = {
            name: self.spaces["global"].allocate(name, contents.buffer.size, contents)
            for name, contents in contents_of(launch).items()
        }
        addresses = {name: region.base for name, region in self.buffers.items()}
        for held in fill_held_maps(launch):
            maps = held.to_bytes(addresses, self._encode_map)
            self.buffers[held.slot.name].initial = contents_of(launch)[held.slot.name].holding(maps)
        self.arrangement = arrangement
        self.windows = windows_of(arrangement)
        self.has_addresses_in_initialisers = False  # of the variables in use
        for space in self.spaces.values():
            space.arrangement = arrangement
        self._dynamic_alignment = DYNAMIC_SHARED_ALIGNMENT
        routines = program.routines_of(kernel)
        if any(each.signatures_where(lambda operation: operation.traits & _TILING) for each in routines):
            self._make_room_for_tiles(routines)
        # No term need name a variable with a fixed address, so it cannot wait for its first use.
        self._allocate([each for each in kernel.variables if each.fixed_address is not None])
        parameters, variables = parameters_of(kernel), settable_variables(program)
        self._allocate([*parameters, *variables])
        self.variables = {variable.name: self._regions[variable] for variable in variables}
        for variable in variables:
            if variable.fixed_address is not None:
                self._initialise(variable)
        self._give(parameters, fill_parameters(launch, slots_of(parameters)))
        self._give(map(program.variables.__getitem__, launch.globals), fill_globals(launch, slots_of(variables)))

    def _make_room_for_tiles(self, routines: list[Routine]) -> None:
        """Puts shared memory where a matrix descriptor can name it.

        With no static variable before it, a device aligns dynamic shared memory for every swizzle. Compilers count on
        that, and declare less.
        """
        named = {symbol for routine in routines for each in routine.operations for symbol in each.symbols()}
        variables = [each for each in named if isinstance(each, Variable) and each.space == "shared"]
        static = [(each.size or 0, each.alignment) for each in variables if not each.is_dynamic_shared]
        if not static:
            self._dynamic_alignment = _SWIZZLE_ALIGNMENT
        alignment = max([self._dynamic_alignment, *(each.alignment for each in variables if each.is_dynamic_shared)])
        others = (self._dynamic_size, alignment), (_RESERVED_SIZE, DYNAMIC_SHARED_ALIGNMENT)
        self.spaces["shared"].confine(DESCRIPTOR_REACH, [*static, *others])

    def _allocate(self, variables: list[Variable]) -> None:
        for variable in variables:
            if variable.space not in self.spaces:
                raise UndecidedError(f"the executor has no .{variable.space} memory for {variable.name}")
            space = self.spaces[variable.space]
            name, size, offset = variable.name, variable.size or 0, variable.fixed_address
            if offset is None:
                self._regions[variable] = space.allocate(name, size, alignment=variable.alignment)
            elif variable.is_dynamic_shared:
                self.dynamic_shared = space.place(name, offset, self._dynamic_size, variable.alignment)
            else:
                self._regions[variable] = space.place(name, offset, size, variable.alignment)

    def _give(self, variables: Iterable[Variable], values: Iterable[Filled]) -> None:
        addresses = {name: region.base for name, region in self.buffers.items()}
        for variable, filled in zip(variables, values, strict=True):
            self._regions[variable].initial = LaunchValue(filled, addresses, self._encode_map)

    def is_private(self, variable: Variable) -> bool:
        """Whether each thread has its own copy of the variable."""
        return variable.space in ("local", "param") and variable not in self._regions

    def region_of(self, variable: Variable) -> Region:
        """A variable is given its initial contents when it is first named, so only those in use cost anything."""
        if variable.is_dynamic_shared:
            self.dynamic_shared = self.dynamic_shared or self.spaces["shared"].allocate(
                variable.name, self._dynamic_size, alignment=max(variable.alignment, self._dynamic_alignment)
            )
            return self.dynamic_shared
        if variable not in self._regions:
            self._allocate([variable])
        if variable.space != "shared":
            self._initialise(variable)
        return self._regions[variable]

    @cached_property
    def reserved_shared(self) -> Region:
        """The part of each block's memory that the system reserves. Cooperative groups use it as scratch space."""
        return self.spaces["shared"].allocate(RESERVED_NAME, _RESERVED_SIZE)

    @cached_property
    def grid_workspace(self) -> Region:
        """The global memory that the driver gives a cooperative launch, for the counter of the grid's barrier."""
        region = self.spaces["global"].allocate("grid workspace", _WORKSPACE_SIZE, alignment=_WORKSPACE_SIZE)
        region.initial = b""
        return region

    def _initialise(self, first: Variable) -> None:
        """Gives a variable its initial contents, and also the variables that its initialiser points to."""
        pending = [first]

        def address_of(relocation: Relocation) -> int:
            name = relocation.name
            self.has_addresses_in_initialisers = True
            if name in self._function_addresses:
                return self._function_addresses[name]
            target = self._program.variables.get(name)
            if target is None or target not in self._regions:
                raise UndecidedError(f"the address of {name}, in an initialiser, is not known")
            pending.append(target)
            return self._regions[target].base + (self.windows.get(target.space, 0) if relocation.is_generic else 0)

        while pending:
            variable = pending.pop()
            if self._regions[variable].initial is None:
                if variable.is_extern:
                    raise UndecidedError(f"{variable.name} is defined in another module; set it under `globals`")
                if variable.initialiser and variable.initialiser.unreadable:
                    raise UndecidedError(f"the executor cannot read the initialiser of {variable.name}")
                self._regions[variable].initial = (
                    variable.initialiser.relocated(address_of) if variable.initialiser else b""
                )

    def function_address(self, name: str) -> int:
        if name not in self._function_addresses:
            raise UndecidedError(f"{name} is no function, so it has no address")
        return self._function_addresses[name]

    def function_at(self, address: int) -> str | None:
        return self._functions.get(address)
