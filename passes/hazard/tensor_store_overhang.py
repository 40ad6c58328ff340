"""The rule `tensor-store-overhang`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import diagnoses, executed_rule


@executed_rule("tensor-store-overhang")
def tensor_store_overhang(subject: Subject) -> Iterator[Diagnosis]:
    """A tensor store overwrites what follows each row, because the tensor's width is no multiple of 16 bytes.

        // The map's rows have 41 integers, so columns 41 to 43 are written too.
        cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%rd1, {%r1, %r2}], [tile];

    A load is clipped to its tensor element by element, but a store or a reduction only in units of 16 bytes. That does
    no harm where the rows are padded, so this is never an error. In a view of a wider tensor, it destroys the
    neighbouring columns. Round the width up, or store the last columns with ordinary stores.
    """
    return diagnoses(subject, DefectKind.TENSOR_OVERHANG)
