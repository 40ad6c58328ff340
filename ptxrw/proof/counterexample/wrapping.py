"""Notices that a difference comes from a 32-bit index that wraps, and finds the `--assume` that rules it out."""

from __future__ import annotations

from ptxrw.launch import Scalar
from ptxrw.proof.counterexample.evidence import Evidence
from ptxrw.records import record
from ptxrw.sanitizer.overflow import OverflowChecker

_LARGE = 1 << 12  # no index wraps unless a size or the grid is beyond this
_BOUND = 1 << 15  # the product of two sizes up to this fits an index


@record
class Wrap:
    place: str
    story: str
    remedy: tuple[str, ...]  # assumptions that the input does not meet

    def __str__(self) -> str:
        options = " ".join(f'--assume "{assumption}"' for assumption in self.remedy)
        advice = f" To leave such inputs out, give {options}." if options else ""
        return f"an index wraps at {self.place}. {self.story}{advice}"


def wrap_in(evidence: Evidence) -> Wrap | None:
    launch = evidence.candidate.first
    sizes = {
        name: abs(part.value)
        for name, _, part in launch.fields()
        if isinstance(part, Scalar) and isinstance(part.value, int) and "." not in name
    }
    sizes |= {f"nctaid.{axis}": size for axis, size in zip("xyz", launch.grid, strict=True)}
    if max(sizes.values()) < _LARGE:
        return None
    for side in (evidence.second, evidence.first):
        side.runner.run(checker := OverflowChecker())
        if checker.defects:
            defect = checker.defects[0]
            remedy = tuple(f"{name} <= {_BOUND}" for name, size in sizes.items() if size > _BOUND)
            story = defect.message.split(". ")[1]
            return Wrap(side.runner.side.place(defect.operation.line), f"{story}.", remedy)
    return None
