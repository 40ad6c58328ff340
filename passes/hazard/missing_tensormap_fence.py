"""The rule `missing-tensormap-fence`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import diagnoses, executed_rule


@executed_rule("missing-tensormap-fence")
def missing_tensormap_fence(subject: Subject) -> Iterator[Diagnosis]:
    """A copy uses a tensor map that the kernel has changed, without the fences of the tensormap proxy.

        tensormap.replace.tile.global_address.global.b1024.b64 [%rd1], %rd2;
        fence.proxy.tensormap::generic.release.gpu;     // needs an acquire of [%rd1] after it
        cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%rd1, {%r1}], [tile];

    Copies read their maps through a cache that stores do not update, so the copy may use the old map. The writer must
    release the map, with that fence or with `tensormap.cp_fenceproxy`. Then each block that uses it must run
    `fence.proxy.tensormap::generic.acquire.gpu [map], 128;`.
    """
    return diagnoses(subject, DefectKind.MISSING_MAP_FENCE)
