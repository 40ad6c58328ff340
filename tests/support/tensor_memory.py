"""Runs a few `tcgen05` statements on given contents of shared and tensor memory, and returns the tensor memory."""

from dataclasses import replace

import numpy as np
from support.kernels import kernel

from ptxrw.isa.binding import bind
from ptxrw.launch import Buffer, launch_from_json
from ptxrw.launch.elements import ELEMENT_TYPES
from ptxrw.machine.grid import run_grid
from ptxrw.machine.settings import Settings
from ptxrw.syntax.parser import parse_text

COLUMNS, SHARED_SIZE = 96, 12288
HEADER = {"target": "sm_103a", "version": "8.8"}
_WORDS = "{" + ", ".join(f"%r{32 + index}" for index in range(32)) + "}"


def _each_column(before, after=""):
    """Moves the thread's lane through the registers, 32 columns at a time."""
    return "".join(f"{before}\n{after}\n".replace("@", str(first)) for first in range(0, COLUMNS, 32))


def _vectors(statement):
    groups = ("{" + ", ".join(f"%r{32 + low + index}" for index in range(4)) + "}" for low in range(0, 32, 4))
    return "".join(statement.format(group, f"[%d3+4*@+{16 * index}]") for index, group in enumerate(groups))


def _text(body, blocks):
    """In the body, %r10 is the address of the allocation and %r11 that of the warp's lanes. %p1 picks one thread of
    the cluster. %r12 is the address of the shared memory in units of 16 bytes.
    """
    group, meet = f"cta_group::{blocks}", "barrier.cluster.arrive; barrier.cluster.wait;"
    fill = _each_column(
        _vectors("ld.global.v4.b32 {}, {};"), f"tcgen05.st.sync.aligned.32x32b.x32.b32 [%r11+@], {_WORDS};"
    )
    dump = _each_column(
        f"tcgen05.ld.sync.aligned.32x32b.x32.b32 {_WORDS}, [%r11+@];", _vectors("st.global.v4.b32 {1}, {0};")
    )
    text = f"""
    .shared .align 1024 .b8 tiles[{SHARED_SIZE}]; .shared .b64 done; .shared .b32 slot;
    ld.param.u64 %d0, [bytes]; ld.param.u64 %d1, [cells]; mov.u32 %r0, %tid.x; mov.u32 %r1, %ctaid.x;
    setp.lt.u32 %p0, %r0, 32; setp.eq.u32 %p2, %r0, 0; setp.eq.and.u32 %p1, %r1, 0, %p2;
    mad.wide.u32 %d2, %r1, {SHARED_SIZE}, %d0; mad.lo.u32 %r2, %r1, 128, %r0; mad.wide.u32 %d3, %r2, {4 * COLUMNS}, %d1;
    @%p0 tcgen05.alloc.{group}.sync.aligned.shared::cta.b32 [slot], 128;
    @%p2 mbarrier.init.shared.b64 [done], 1; @%p2 mbarrier.arrive.expect_tx.shared.b64 _, [done], {SHARED_SIZE};
    @%p2 cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [tiles], [%d2], {SHARED_SIZE}, [done];
    bar.sync 0; ld.shared.b32 %r10, [slot]; and.b32 %r3, %r0, 96; mad.lo.u32 %r11, %r3, 65536, %r10;
    mov.u32 %r12, tiles; bfe.u32 %r12, %r12, 4, 14;
    {fill} tcgen05.wait::st.sync.aligned;
    FULL: mbarrier.try_wait.parity.shared.b64 %p3, [done], 0; @!%p3 bra FULL; {meet}
    {body}
    @%p1 tcgen05.commit.{group}.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [done], {2**blocks - 1};
    DONE: mbarrier.try_wait.parity.shared.b64 %p3, [done], 1; @!%p3 bra DONE;
    {dump} tcgen05.wait::ld.sync.aligned; {meet}
    @%p0 tcgen05.dealloc.{group}.sync.aligned.b32 %r10, 128;"""
    return kernel(text, "u64 bytes, u64 cells", directives=f".reqnctapercluster {blocks}", **HEADER)


def outcome_of(body, cells, shared=None, **settings):
    """`cells` has the axes block, lane and column, and `shared` the axes block and byte."""
    shared = np.zeros((len(cells), SHARED_SIZE), np.uint8) if shared is None else shared
    words = (np.ascontiguousarray(each).view(np.uint32).ravel().tolist() for each in (shared, cells))
    buffers = tuple(Buffer(ELEMENT_TYPES["u32"], len(each), tuple(each)) for each in words)
    launch = replace(launch_from_json({"grid": [len(cells)], "block": [128], "args": []}), args=buffers)
    return run_grid(bind(parse_text(_text(body, len(cells)))), launch, Settings(**settings))


def cells_after(body, cells, shared=None, **settings):
    outcome = outcome_of(body, cells, shared, **settings)
    assert outcome.fault is None, str(outcome.fault)
    return outcome.buffers["arg1"].read().view(np.uint32).reshape(cells.shape)


def random_cells(generator, blocks=1):
    return generator.integers(0, 1 << 32, (blocks, 128, COLUMNS), np.uint32)


def descriptor(register, start):
    """Sets a register to the descriptor of a tile that `place_tile` has put there."""
    return f"add.u32 %r13, %r12, {start // 16 + (128 << 16)}; mov.b64 {register}, {{%r13, 0x4008}};"


def place_tile(shared, start, rows):
    """Lays rows of bytes out with no swizzle: eight rows of a unit are neighbours, and units are 2,048 bytes apart."""
    for unit in range(rows.shape[1] // 16):
        shared[start + 2048 * unit :][: 16 * len(rows)] = rows[:, 16 * unit :][:, :16].ravel()


def packed(codes, width, unit=16):
    """Packs each 16 codes of a row close together, at the start of a unit of so many bytes."""
    bits = np.unpackbits(codes[..., None], axis=-1, bitorder="little")[..., :width].reshape(len(codes), -1, 16 * width)
    units = np.packbits(bits, axis=-1, bitorder="little")
    return np.pad(units, ((0, 0), (0, 0), (0, unit - 2 * width)), constant_values=0xFF).reshape(len(codes), -1)
