"""What `ptxrw why` finds, and its text."""

from collections.abc import Iterator, Sequence

from ptxrw.api.printing.diagnostics import clipped, wrapped
from ptxrw.api.printing.places import located, shortened, text_at
from ptxrw.findings import Origin
from ptxrw.launch.comparison import EXACT, Tolerance
from ptxrw.records import record
from ptxrw.wording import counted

_MOST_RANGES = 12
_MOST_LINES = 30


@record
class TracedLine:
    line: int  # of the PTX
    instruction: str
    origin: Origin | None  # in the kernel's own source
    remark: str = ""


@record
class Mismatches:
    """The elements of one tensor that the reference disagrees with."""

    tensor: str
    count: int
    total: int
    tolerance: Tolerance
    first: str  # the first of them, with the value that it should have
    ranges: tuple[str, ...]  # empty if there are too many
    picture: tuple[str, ...]


@record
class ElementHistory:
    """How an element came to be. What *steers* gives no part of its value, but decides addresses, guards or choices."""

    path: str
    element: str
    value: str
    storing_blocks: int
    stores: tuple[TracedLine, ...] = ()  # the last of each block, for the last few blocks; the remark is the thread
    inputs: tuple[str, ...] = ()  # ranges of elements, as in "x[3, 0:17]", and scalars
    steering_inputs: tuple[str, ...] = ()
    lines: tuple[TracedLine, ...] = ()
    steering_lines: tuple[TracedLine, ...] = ()
    masked: tuple[TracedLine, ...] = ()  # loads that were skipped or clipped, and whose stand-in values it used
    undefined: tuple[TracedLine, ...] = ()
    gaps: tuple[TracedLine, ...] = ()  # where the trace stops, so that other inputs may reach the element
    mismatches: tuple[Mismatches, ...] = ()

    def __str__(self) -> str:
        return "\n".join(self.text_lines())

    def text_lines(self) -> Iterator[str]:
        for each in self.mismatches:
            yield from _mismatch_text(each)
        yield clipped(f"{self.element} is {self.value}")
        if not self.stores:
            yield "no thread stores it, so it keeps the value that it had before the launch"
            return
        is_cut = self.storing_blocks > len(self.stores)
        yield from self._listed(
            f"stored by {self.storing_blocks:,} blocks, last by" if is_cut else "stored by", self.stores
        )
        yield from _ranges(
            "computed from", self.inputs or ["no input" if not self.gaps else "no input that was traced"]
        )
        yield from self._listed("masked-off lanes reach it", self.masked)
        yield from self._listed("undefined values reach it", self.undefined)
        yield from self._listed("through", self.lines)
        yield from _ranges("addresses and conditions from", self.steering_inputs)
        yield from self._listed("addresses and conditions through", self.steering_lines)
        yield from self._listed("not followed, so more may reach it", self.gaps)

    def _listed(self, title: str, lines: Sequence[TracedLine]) -> Iterator[str]:
        if lines:
            yield f"{title}:"
        for each in lines[:_MOST_LINES]:
            place, code = f"{shortened(self.path)}:{each.line}", each.instruction
            if each.origin is not None:
                source = located(each.origin, self.path)
                place, code = f"{source.path}:{source.line}", text_at(source, self.path) or code
            if each.remark:
                yield from (clipped(f"  {each.remark}, at {place}", 2000), f"      {clipped(code)}")
            else:
                yield f"  {clipped(place, 2000)}  {clipped(code)}"
        if len(lines) > _MOST_LINES:
            yield f"  and {counted(len(lines) - _MOST_LINES, 'more line')}; --format json lists all"


def _ranges(title: str, ranges: Sequence[str]) -> list[str]:
    rest = f" and {len(ranges) - _MOST_RANGES:,} more" if len(ranges) > _MOST_RANGES else ""
    return wrapped("; ".join(ranges[:_MOST_RANGES]) + rest, f"{title}: ", "  ") if ranges else []


def _mismatch_text(wrong: Mismatches) -> Iterator[str]:
    limits = ", ".join(
        f"{name} {value:g}" for name in ("rtol", "atol", "ulp") if (value := getattr(wrong.tolerance, name))
    )
    beyond = "" if wrong.tolerance == EXACT else f" beyond {limits}"
    yield clipped(
        f"{wrong.tensor}: {wrong.count:,} of {wrong.total:,} elements are wrong{beyond} (# all, + some, . none)"
    )
    yield from (f"  {row}" for row in wrong.picture)
    yield from _ranges("wrong", wrong.ranges)
    yield from (clipped(wrong.first), "")
