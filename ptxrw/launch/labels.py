"""What the kernel's author calls an argument, and the index at which an address lies in a tensor."""

from collections.abc import Sequence
from math import prod

from ptxrw.records import record


@record
class ArgumentLabel:
    """An argument's name and, for a tensor, its shape and strides. They count elements, and go outermost first."""

    name: str
    shape: tuple[int, ...] | None = None
    strides: tuple[int, ...] = ()


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """Returns the strides of a tensor in C order."""
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def reach(shape: Sequence[int], strides: Sequence[int]) -> range:
    """Returns the offsets from a tensor's lowest element to its highest, counted from the one at index zero."""
    if 0 in shape:
        return range(0)
    ends = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return range(sum(end for end in ends if end < 0), sum(end for end in ends if end > 0) + 1)


@record
class TensorView:
    """A named tensor in a buffer. `start` is the element of the buffer that has index zero in it."""

    name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    start: int = 0

    def index_of(self, element: int) -> tuple[int, ...]:
        """Returns an index that leads to the buffer's element. It lies outside the shape if the element does.

        An address does not say which index was too large. One that is less than a row past the end is put in the last
        row, as a missing mask puts it. An element between those of the innermost dimension gets the index below it.
        """
        axes = [axis for axis, stride in enumerate(self.strides) if stride and self.shape[axis] != 1]
        axes.sort(key=lambda axis: -abs(self.strides[axis]))
        if not axes and self.shape and self.strides[-1]:
            axes = [len(self.shape) - 1]
        index, rest = [0] * len(self.shape), element - self.start - reach(self.shape, self.strides).start
        for axis in axes:
            extent, stride = self.shape[axis], self.strides[axis]
            steps = rest // abs(stride)
            if axis != axes[-1] and steps in (-1, extent):
                steps = max(0, steps - 1)
            rest -= steps * abs(stride)
            index[axis] = steps if stride > 0 else extent - 1 - steps
        return tuple(index)

    def leads_to(self, element: int) -> bool:
        """Says whether `index_of` is exact."""
        return self.element_at(self.index_of(element)) == element

    def element_at(self, index: Sequence[int]) -> int:
        return self.start + sum(each * stride for each, stride in zip(index, self.strides, strict=True))

    def holds(self, element: int) -> bool:
        is_inside = all(0 <= index < extent for index, extent in zip(self.index_of(element), self.shape, strict=True))
        return is_inside and self.leads_to(element)

    def distance_to(self, element: int) -> int:
        span = reach(self.shape, self.strides)
        return max(0, self.start + span.start - element, element - (self.start + span.stop - 1))

    def spell(self, element: int) -> str:
        """Names the element as Python would, and says so if it is none of the tensor's."""
        index = self.index_of(element)
        named = f"{self.name}[{', '.join(map(str, index))}]" if index else self.name
        if self.holds(element):
            return named
        if not self.leads_to(element):
            distance = element - self.start
            return f"{self.name} {'-' if distance < 0 else '+'} {abs(distance)}, outside its elements"
        return f"{named}, {'before' if min(index) < 0 else 'past'} its shape of {self.shape}"


def element_name(buffer: str, views: Sequence[TensorView], element: int) -> str:
    """Names an element of a buffer by the first tensor that holds it, or else by the nearest."""
    if not views:
        return f"{buffer}[{element}]"
    return min(views, key=lambda view: (not view.holds(element), view.distance_to(element))).spell(element)
