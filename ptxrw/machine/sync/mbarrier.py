"""The state of an mbarrier object. It is kept beside memory, since its encoding there is opaque."""

from dataclasses import dataclass, field

from ptxrw.ir.program import Operation
from ptxrw.machine.memory.regions import Region


@dataclass(eq=False)
class Mbarrier:
    region: Region
    offset: int  # in the region's storage
    initialised_by: Operation
    initialised_in: int  # the lane
    initialised_at: int  # the batch's count of instructions
    expected: int  # arrivals in each phase
    pending: int
    phase: int = 0
    # The bytes that each operation has announced, or landed, in this phase.
    announced: dict[Operation, int] = field(default_factory=dict)
    landed: dict[Operation, int] = field(default_factory=dict)
    # The lanes that have changed the counts in this phase, and in the one before. None stands for asynchronous work.
    signallers: set[int | None] = field(default_factory=set)
    last_signallers: set[int | None] = field(default_factory=set)

    @property
    def block(self) -> int:
        """The number, within the batch, of the block whose memory it lies in."""
        return self.offset // self.region.stride

    @property
    def pending_bytes(self) -> int:
        return sum(self.announced.values()) - sum(self.landed.values())

    def change(self, operation: Operation, expected_bytes: int, dropped: int, arrivals: int) -> None:
        if expected_bytes:
            counts = self.announced if expected_bytes > 0 else self.landed
            counts[operation] = counts.get(operation, 0) + abs(expected_bytes)
            self.signallers.add(None)
        self.expected -= dropped
        self.pending -= arrivals
        if self.pending == 0 and self.pending_bytes == 0 and (expected_bytes or arrivals):
            self.phase, self.pending = self.phase + 1, self.expected
            self.announced, self.landed = {}, {}
            self.last_signallers, self.signallers = self.signallers, set()

    def __str__(self) -> str:
        offset = self.offset % self.region.stride
        return f"the mbarrier at {self.region.name}{f'+{offset}' if offset else ''}"
