"""The rule `invalid-tensor-copy`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import diagnoses, executed_rule


@executed_rule("invalid-tensor-copy")
def invalid_tensor_copy(subject: Subject) -> Iterator[Diagnosis]:
    """A tensor copy has a map that is not valid, or that does not fit the instruction or its coordinates.

        // The map has three dimensions.
        cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%rd1, {%r1, %r2}], [tile];

    A map that the kernel builds must obey the rules of `cuTensorMapEncodeTiled`. Its rank and its mode must be the
    instruction's, and its type must have the reduction. A box must start at a multiple of 16 bytes within its row, and
    an im2col copy within its bounding box. Only a load may have negative coordinates, or a bounding box that is padded.

    The GPU ends the kernel with an illegal instruction, or copies something else.
    """
    return diagnoses(subject, DefectKind.BAD_TENSOR_COPY)
