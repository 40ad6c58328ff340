"""Kernels whose first parameter is a tensor map, and their launches."""

from support.kernels import kernel
from support.launches import buffer, launch

_WIDE_FIELDS = ("global_address", "global_stride")
MAP = "align 64 .b8 map[128]"
# %d0 is the map's generic address and %d1 is dst. %r0 is the thread, %r1 the tile and %r2 the thread's word in it.
SETUP = """
.shared .align 1024 .b8 tile[2048]; .shared .align 128 .b8 draft[128]; .shared .u64 full;
ld.param.u64 %d1, [dst]; mov.u32 %r0, %tid.x; setp.eq.u32 %p0, %r0, 0; mov.u32 %r1, tile; mad.lo.u32 %r2, %r0, 4, %r1;
mov.u32 %r3, %ctaid.x; mad.lo.u32 %r4, %r3, 128, %r0; mad.wide.u32 %d2, %r4, 4, %d1; mov.u32 %r10, 0;
@%p0 mbarrier.init.shared.b64 [full], 1; fence.proxy.async; bar.sync 0;
"""
BY_VALUE = "mov.u64 %d0, map; cvta.param.u64 %d0, %d0;"
BY_ADDRESS = "ld.param.u64 %d0, [map];"
WAIT = "POLL: mbarrier.try_wait.parity.shared.b64 %p1, [full], 0; @!%p1 bra POLL;"
SHOW = "ld.shared.u32 %r5, [%r2]; st.global.u32 [%d2], %r5;"
FILL = "st.shared.u32 [%r2], %r0; fence.proxy.async; bar.sync 0;"
DRAIN = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"


def expect(size=512):
    return f"@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [full], {size};"


def load(at="%r10, %r10", tile="tile", modifiers="", rest="", tensor="%d0"):
    spelling = f"cp.async.bulk.tensor.{at.count(',') + 1}d.shared::cluster.global.mbarrier::complete_tx::bytes"
    return f"@%p0 {spelling}{modifiers} [{tile}], [{tensor}, {{{at}}}], [full]{rest};"


def store(at="%r10, %r10", reduction=""):
    spelling = f"cp{'.reduce' * bool(reduction)}.async.bulk.tensor.{at.count(',') + 1}d.global.shared::cta{reduction}"
    return f"@%p0 {spelling}.bulk_group [%d0, {{{at}}}], [tile];"


def tensor_kernel(body, parameter=MAP, find=BY_VALUE, **options):
    return kernel(f"{find}{SETUP}{body}", f"{parameter}, u64 dst", **{"target": "sm_90a", **options})


def tensor_map(**changes):
    """Words that count upwards, 32 to a row. The box has 128 of them."""
    counting = buffer("u32", 1024, values=list(range(1024)))
    plain = {"buffer": counting, "type": "u32", "shape": [32, 32], "strides": [128], "box": [16, 8]}
    return {"tensor_map": plain | changes}


def tensor_launch(first=None, grid=1, **settings):
    return launch(first or tensor_map(), buffer("u32", 128 * grid, fill=0), grid=grid, block=128, **settings)


def built_map(fields):
    """Builds a map on zeros in `draft`, for the tensor at %d3."""
    zeroing = "mov.u32 %r6, draft; mad.lo.u32 %r6, %r0, 4, %r6; setp.lt.u32 %p2, %r0, 32; @%p2 st.shared.u32 [%r6], 0;"
    replacing = (
        f"@%p0 tensormap.replace.tile.{name}.shared::cta.b1024.b{64 if name in _WIDE_FIELDS else 32}"
        f" [draft], {operands};"
        for name, operands in [("global_address", "%d3"), *fields]
    )
    return f"{zeroing} bar.sync 0; {' '.join(replacing)}"


PLAIN_FIELDS = [
    *(("rank", 1), ("elemtype", 2), ("global_stride", "0, 128")),
    *(("global_dim", "0, 32"), ("global_dim", "1, 32"), ("box_dim", "0, 16"), ("box_dim", "1, 8")),
]
PUBLISH = (
    "@%p2 tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%d0], [draft], 128;"
)
ACQUIRE = "@%p0 fence.proxy.tensormap::generic.acquire.gpu [%d0], 128;"
