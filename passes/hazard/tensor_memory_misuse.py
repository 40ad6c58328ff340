"""The rule `tensor-memory-misuse`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import diagnoses, executed_rule


@executed_rule("tensor-memory-misuse")
def tensor_memory_misuse(subject: Subject) -> Iterator[Diagnosis]:
    """Tensor memory is leaked, freed twice, or used where it is not allocated or not within reach.

        tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [slot], 32;
        ret;    // needs `tcgen05.dealloc` first

    A block must free exactly what it has allocated. It cannot allocate after `tcgen05.relinquish_alloc_permit`, and
    waits for ever if it wants more than 512 columns at a time. With `.cta_group::2`, both blocks of the pair allocate.
    The descriptors of a `tcgen05.mma` must name a shape, types and a swizzle that it has.

    Warp `w` of a block can load and store only the 32 lanes from `32 * (w % 4)` on. It is only a warning if every warp
    names the first 32, since some libraries do so on purpose. So is an allocation that is larger than the one before.
    """
    return diagnoses(subject, DefectKind.TENSOR_MEMORY)
