"""Single tensor copies, each in a kernel that shows all that it did, and a GPU's recording of them.

The kernel's arguments are the map, the contents of shared memory before and after the copy, whether the mbarrier's
phase completed, and the operands. Its wait is bounded, so a wrong count of bytes cannot hang it.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from support.kernels import CORPUS, kernel

from ptxrw.isa.binding import bind
from ptxrw.launch import launch_from_json
from ptxrw.launch.tensor_maps import TENSOR_TYPES
from ptxrw.syntax.parser import parse_text

RECORDING = CORPUS / "hardware" / "sm_90_tensor_copies.npz"
SHARED_SIZE = 4096
MOST_TRIES = 64  # of a wait, 16 microseconds apart
# Ties, subnormals, the largest numbers, and NaNs whose payloads rounding to tf32 would lose or carry out of.
_ROUNDING_EDGES = (
    *(0x3F801000, 0x3F803000, 0xBF801000, 0x3F801001, 0x00001000, 0x00003000, 0x80400000, 0x00123456),
    *(0x7F7FEFFF, 0x7F7FF000, 0x7F800001, 0xFF800001, 0x7FC00000, 0xFFC12345, 0x7FA00000, 0xFFFFFFFF),
)

_BODY = """
.shared .align 1024 .b8 tile[{shared}]; .shared .u64 full;
ld.param.u64 %d0, [memory]; ld.param.u64 %d1, [done]; mov.u64 %d2, map; cvta.param.u64 %d2, %d2;
ld.param.v4.u32 {{%r10, %r11, %r12, %r13}}, [operands]; ld.param.v4.u32 {{%r14, %r15, %r16, %r17}}, [operands+16];
ld.param.v4.u16 {{%h0, %h1, %h2, %h3}}, [operands+32];
mov.u32 %r0, %tid.x; setp.ne.u32 %p0, %r0, 0; mov.u32 %r1, tile; add.u32 %r15, %r15, %r1;
mad.lo.u32 %r1, %r0, 16, %r1; mad.wide.u32 %d0, %r0, 16, %d0;
ld.global.v2.u64 {{%d4, %d5}}, [%d0]; st.shared.v2.u64 [%r1], {{%d4, %d5}};
@!%p0 mbarrier.init.shared.b64 [full], 1;
fence.proxy.async; bar.sync 0;
@%p0 bra COPIED;
{copy}
COPIED: bar.sync 0;
ld.shared.v2.u64 {{%d4, %d5}}, [%r1]; st.global.v2.u64 [%d0], {{%d4, %d5}};
"""
_LOAD = """
mbarrier.arrive.expect_tx.shared.b64 _, [full], %r16;
cp.async.bulk.tensor.{rank}d.shared::cluster.global.{mode}.mbarrier::complete_tx::bytes [%r15], {box}, [full]{offsets};
mov.u32 %r2, 0;
POLL: nanosleep.u32 16000; mbarrier.test_wait.parity.shared.b64 %p1, [full], 0;
add.u32 %r2, %r2, 1; setp.lt.and.u32 %p2, %r2, {tries}, !%p1; @%p2 bra POLL;
selp.u32 %r2, 1, 0, %p1; st.global.u32 [%d1], %r2;
"""
_STORE = """
cp.{reduce}async.bulk.tensor.{rank}d.global.shared::cta.{operation}{mode}.bulk_group {box}, [%r15];
cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;
"""


@dataclass(frozen=True)
class Case:
    action: str  # load, store, or the operation of a reduction
    map: dict
    at: tuple
    offsets: tuple = ()
    tile_offset: int = 0
    data: str | None = None  # the type of random elements with edge values; if None, the halves of words count upwards
    bits: tuple = ()  # the first elements of such data
    size: int | None = None  # the bytes that a load is expected to count, if not those of its box
    mode: str | None = None

    @property
    def program(self):
        plain = "tile" if "box" in self.map else "im2col" if self.action == "load" else "im2col_no_offs"
        return _program(self.action, len(self.map["shape"]), self.mode or plain, len(self.at), len(self.offsets))

    @property
    def launch(self):
        tensor = {"tensor_map": {"buffer": self._contents(self._tensor_size, 1), **self.map}}
        memory = self._contents(SHARED_SIZE, 0x8001)
        if self.action == "load":
            memory = {"buffer": "u8", "count": SHARED_SIZE, "fill": 0xEE}
        words = [*self.at, *[0] * (5 - len(self.at)), self.tile_offset, self.size or self._box_size, 0]
        operands = {"struct": [{"s32": words}, {"u16": [*self.offsets, 0]}]}
        arguments = [tensor, memory, {"buffer": "u32", "count": 1, "fill": 0}, operands]
        return launch_from_json({"grid": 1, "block": SHARED_SIZE // 16, "random": "edges", "args": arguments})

    def _contents(self, size, start):
        if self.data is None:
            return {"buffer": "u16", "values": list(range(start, start + size // 2))}
        given = {"at": {"0": list(map(hex, self.bits))}} if self.bits else {}
        return {"buffer": self.data, "count": 8 * size // TENSOR_TYPES[self.data].width, **given}

    @property
    def _tensor_size(self):
        """Leaves room for a wrong idea of how far the tensor reaches."""
        reach = sum(count * stride for count, stride in zip(self.map["shape"][1:], self.map["strides"], strict=True))
        return -(-(reach + 32 * self.map["shape"][0]) // 256) * 256 + 256

    @property
    def _box_size(self):
        element, interleave = TENSOR_TYPES[self.map["type"]].width / 8, self.map.get("interleave")
        if window := self.map.get("im2col"):
            return int((interleave or element * window["channels"]) * window["pixels"])
        counts = -(-np.array(self.map["box"]) // self.map.get("element_strides", 1))
        if interleave:
            return int(interleave * np.delete(counts, -2).prod())
        return int(element * self.map["box"][0] * counts[1:].prod())


@cache
def _program(action, rank, mode, coordinates, offsets):
    fields = {
        "rank": rank,
        "mode": mode,
        "box": f"[%d2, {{{', '.join(f'%r1{axis}' for axis in range(coordinates))}}}]",
        "offsets": f", {{{', '.join(f'%h{axis}' for axis in range(offsets))}}}" if offsets else "",
        "reduce": "" if action == "store" else "reduce.",
        "operation": "" if action == "store" else f"{action}.",
    }
    copy = (_LOAD if action == "load" else _STORE).format(tries=MOST_TRIES, **fields)
    parameters = "align 64 .b8 map[128], u64 memory, u64 done, align 16 .b8 operands[48]"
    target, version = ("sm_100a", "8.6") if "::" in mode else ("sm_90", "8.5")
    return bind(
        parse_text(kernel(_BODY.format(shared=SHARED_SIZE, copy=copy), parameters, target=target, version=version))
    )


def changes_in(buffers):
    """The bits that a run has flipped in all its buffers, which compress far better than the buffers."""
    flips = (each.to_array().view(np.uint8) ^ each.initial.read(0, each.size) for each in buffers.values())
    return np.concatenate(list(flips))


def tiled(element, shape, box, *, pad=16, **options):
    """A map whose rows are padded, and whose outer dimensions are dense."""
    row = shape[0] * (options.get("interleave") or TENSOR_TYPES[element].width // 8)
    strides = np.cumprod([row + -row % 16 + pad, *shape[1:]])[:-1].tolist()
    return {"type": element, "shape": shape, "strides": strides, **({"box": box} if box else {}), **options}


def im2col(shape, pixels, lower, upper, channels=8, **options):
    window = {"channels": channels, "pixels": pixels, "lower_corner": lower, "upper_corner": upper}
    return tiled("f16", shape, None, im2col=window, **options)


def _moves():
    """Maps and coordinates that are both loaded and stored."""
    for rank in range(1, 6):
        shape, box = [27, 5, 3, 3, 2][:rank], [16, 3, 2, 2, 2][:rank]
        yield f"{rank}d", tiled("u16", shape, box), (16, 3, 1, 2, 0)[:rank]
    for swizzle in (32, 64, 128):
        for width in (each for each in (16, 32, 48, 64, 128) if each <= swizzle):
            yield f"swizzle {swizzle} of {width}", tiled("u8", [200, 20], [width, 11], swizzle=swizzle), (16, 2)
    for strides in ([1, 2, 1], [1, 3, 2], [1, 8, 8], [2, 1, 1], [3, 2, 1]):
        yield f"strides {strides}", tiled("u16", [64, 9, 4], [32, 8, 3], element_strides=strides), (8, 2, 1)
    yield "overlapping rows", {**tiled("u16", [32, 4], [8, 4]), "strides": [16]}, (8, 0)
    yield "box wider than tensor", tiled("u32", [3, 2], [8, 4]), (0, 0)
    yield "outside", tiled("u32", [16, 4], [8, 4]), (16, 1)
    yield "ragged column", tiled("u32", [16, 4], [8, 4]), (1, 1)
    yield "negative", tiled("u16", [20, 4, 3], [16, 3, 2]), (-8, -1, -1)
    yield "negative row", tiled("u16", [20, 4], [16, 3]), (0, -1)
    for size in (16, 32):
        options = {"interleave": size, "swizzle": 32 * (size == 32), "pad": 32}
        yield f"interleave {size} inside", tiled("u16", [9, 4, 3], [8, 3, 2], **options), (2, 2, 1)
        yield f"interleave {size} 4d", tiled("u32", [9, 4, 3, 2], [4, 3, 2, 2], **options), (7, 1, 1, 0)
        yield f"interleave {size} 5d", tiled("u64", [5, 3, 3, 2, 2], [4, 2, 3, 2, 2], **options), (1, 1, 1, 0, 0)
        strided = tiled("u16", [9, 4, 3, 3], [8, 4, 2, 3], element_strides=[3, 2, 1, 2], **options)
        yield f"interleave {size} strided", strided, (1, 0, 1, 0)
        for rank in (3, 4):
            window = im2col([5, 4, 3, 2][:rank], 12, [0] * (rank - 2), [-1] * (rank - 2), size // 2, **options)
            yield f"interleave {size} im2col {rank}d", window, (1, 1, 0, 0)[:rank]
        window = im2col([7, 4, 3, 2], 12, [0, 1], [-1, 0], 24, element_strides=[2, 1, 1, 1], **options)
        yield f"interleave {size} im2col of more channels", window, (1, 1, 1, 0)
    for size, swizzle in ((16, 32), (16, 64), (16, 128), (32, 0), (32, 64), (32, 128)):
        tensor = tiled("u64", [9, 4, 2, 3], [6 if size == 16 else 2, 3, 1, 3], interleave=size, swizzle=swizzle, pad=32)
        yield f"interleave {size} swizzle {swizzle}", tensor, (0, 0, 0, 0)
    yield "im2col 3d", im2col([16, 7, 3], 16, [0], [-2]), (8, 3, 0)
    yield "im2col 4d", im2col([12, 5, 4, 2], 40, [0, 0], [-1, -2]), (8, 2, 1, 0)
    yield "im2col 5d", im2col([8, 3, 4, 3, 2], 48, [0, 1, 0], [-1, 0, -1]), (0, 1, 2, 1, 0)
    yield "im2col strided", im2col([8, 7, 6, 3], 24, [0, 0], [0, -1], element_strides=[1, 2, 3, 1]), (0, 1, 1, 0)
    yield "im2col strided images", im2col([8, 4, 5], 12, [0], [0], element_strides=[1, 1, 2]), (0, 1, 0)
    yield "im2col swizzled", im2col([32, 5, 4, 2], 20, [0, 0], [0, 0], 32, swizzle=64), (0, 3, 2, 0)
    yield "im2col padded before", im2col([8, 4, 3, 2], 32, [0, -2], [0, 0]), (0, 0, 0, 0)
    yield "im2col padded after", im2col([8, 4, 3, 2], 32, [0, 0], [1, 0]), (0, 0, 0, 0)
    yield "im2col negative image", im2col([8, 4, 3, 2], 32, [0, 0], [0, 0]), (0, 0, 0, -1)


def _loads():
    padded = im2col([8, 5, 4, 2], 36, [-1, -2], [-1, 0], oob_fill="nan")
    yield "im2col from the corner", Case("load", padded, (0, -1, -2, 0), (0, 0))
    yield "im2col with offsets", Case("load", padded, (0, 1, -1, 0), (2, 1))
    yield "im2col 3d with offsets", Case("load", im2col([8, 9, 3], 20, [-2], [-2]), (0, -2, 0), (3,))
    cube = im2col([8, 3, 4, 3, 2], 48, [-1, 0, -1], [-1, -1, 0], element_strides=[1, 1, 2, 1, 1])
    yield "im2col 5d with offsets", Case("load", cube, (0, 0, 0, -1, 0), (1, 0, 2))
    yield "im2col before the corner", Case("load", padded, (0, -2, 0, 0), (0, 0))
    yield "im2col after the corner", Case("load", padded, (0, 4, 0, 0), (0, 0))
    yield "im2col negative channel", Case("load", padded, (-8, 0, 0, -1), (0, 0))
    for swizzle in (32, 64, 128):
        swizzled = tiled("u8", [200, 20], [swizzle, 12], swizzle=swizzle)
        yield f"swizzle {swizzle} off its period", Case("load", swizzled, (0, 0), tile_offset=384)
    for element in ("f16", "bf16", "f32", "f32_ftz", "tf32", "f64"):
        yield f"NaN fill of {element}", Case("load", tiled(element, [11, 2], [16, 3], oob_fill="nan"), (0, 0))


def _arithmetic():
    integers = ("u32", "s32", "u64", "s64")
    types = {
        "load": ("f32_ftz", "tf32", "tf32_ftz"),
        "store": ("f32_ftz", "tf32", "tf32_ftz"),
        "add": ("u32", "s32", "u64", "f16", "bf16", "f32", "f32_ftz", "tf32", "tf32_ftz", "f64"),
        **dict.fromkeys(("min", "max"), (*integers, "f16", "bf16")),
        **dict.fromkeys(("inc", "dec"), ("u32",)),
        **dict.fromkeys(("and", "or", "xor"), ("u32", "u64")),
        "and": integers,
    }
    for action, elements in types.items():
        for element in elements:
            kind = TENSOR_TYPES[element]
            rows, columns = 16 if kind.is_float else 2, 1024 // kind.width
            tensor = tiled(element, [columns - 1, rows], [columns, rows], pad=0)
            yield f"{action} {element}", Case(action, tensor, (0, 0), data=kind.arithmetic)
    for action, element in product(("load", "store", "add"), ("f32_ftz", "tf32", "tf32_ftz")):
        row = tiled(element, [len(_ROUNDING_EDGES)], [len(_ROUNDING_EDGES)])
        yield f"{action} edges of {element}", Case(action, row, (0,), data="f32", bits=_ROUNDING_EDGES)
    for action, element in (
        ("or", "s32"),
        ("xor", "s64"),
        ("add", "s64"),
        ("inc", "s32"),
        ("min", "f32"),
        ("or", "f32"),
    ):
        yield f"{action} {element}", Case(action, tiled(element, [8], [8]), (0,), data=element)
    yield "add im2col", Case("add", im2col([8, 5, 4, 2], 20, [0, 0], [-1, 0]), (0, 1, 1, 0), data="f16")
    yield "add swizzled", Case("add", tiled("u32", [20, 9], [16, 8], swizzle=64), (8, 3))


def cases():
    found = {}
    for name, tensor, at in _moves():
        found[f"load {name}"] = Case("load", tensor, at, (0,) * (len(at) - 2) if "im2col" in tensor else ())
        found[f"store {name}"] = Case("store", tensor, at)
    return found | {f"load {name}": case for name, case in _loads()} | dict(_arithmetic())
