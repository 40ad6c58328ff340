"""Single matrix products on seeded data, for a GPU and the executor to run alike.

A case is one instruction. Each of its blocks is a trial with its own registers, shared memory and descriptors. The
recording holds a digest of each block's results.
"""

import hashlib
import itertools
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from support.kernels import CORPUS, kernel
from support.programs import program_of

from ptxrw.ir.types import TYPES
from ptxrw.launch import launch_from_json
from ptxrw.terms.floats import FORMATS

RECORDING = CORPUS / "hardware" / "sm_90_products.npz"
THREADS = 128
_SWIZZLE_MODES = {16: 0, 128: 1, 64: 2, 32: 3}
_KINDS_OF_DATA = ("plain", "varied", "tiny", "huge", "special", "small integers")


def descriptor(start=0, leading=128, stride=512, swizzle=16, base_offset=0):
    return _SWIZZLE_MODES[swizzle] << 62 | base_offset << 49 | stride // 16 << 32 | leading // 16 << 16 | start // 16


@dataclass(frozen=True)
class Trial:
    data: str = "plain"
    descriptor: int = descriptor()  # of both factors, each from the start of its own part of shared memory
    accumulates: bool = True


@dataclass(frozen=True)
class Case:
    spelling: str
    trials: tuple[Trial, ...]
    constants: str = ""  # the scales and the flags for transposing
    left_in_registers: bool = False
    selector: int = 0
    tile_size: int = 4096  # bytes

    @property
    def name(self):
        notes = (
            "A in registers" * self.left_in_registers,
            f"selector {self.selector}" * self.is_sparse,
            self.constants,
        )
        return " ".join(filter(None, (self.spelling, *notes, "layouts" * (len(self.trials) > 8))))

    @property
    def is_sparse(self):
        return ".sp" in self.spelling

    @cached_property
    def types(self):
        """Those of the accumulator, A and B."""
        return [word for word in self.spelling.split(".") if word in TYPES][:3]

    @cached_property
    def counts(self):
        """A thread's registers of the accumulator, A and B."""
        rows, columns, depth = map(int, re.search(r"m(\d+)n(\d+)k(\d+)", self.spelling).groups())
        elements = min(rows, 16) * columns, min(rows, 16) * depth >> self.is_sparse, depth * columns * (rows < 64)
        return [count * TYPES[name].width // 1024 for count, name in zip(elements, self.types, strict=True)]

    @property
    def program(self):
        c, a, b = (
            [f"%{name}{index}" for index in range(count)] for name, count in zip("cxy", self.counts, strict=True)
        )
        loaded = (*c, *a, *b, "%r5", "%r6", "%r7", "%r8")
        body = f"""
            .reg .b32 %c<128>, %x<8>, %y<8>;
            ld.param.u64 %d0, [registers]; ld.param.u64 %d1, [results]; ld.param.u64 %d2, [tiles];
            mov.u32 %r0, %tid.x; mov.u32 %r1, %ctaid.x; mad.lo.u32 %r2, %r1, {THREADS}, %r0;
            mad.wide.u32 %d0, %r2, {4 * len(loaded)}, %d0; mad.wide.u32 %d1, %r2, {4 * len(c)}, %d1;
            {" ".join(f"ld.global.b32 {each}, [%d0+{4 * index}];" for index, each in enumerate(loaded))}
            {self._product(*("{" + ", ".join(each) + "}" for each in (c, a, b)))}
            {" ".join(f"st.global.b32 [%d1+{4 * index}], {each};" for index, each in enumerate(c))}"""
        before = f".shared .align 1024 .b8 tile[{2 * self.tile_size}];"
        return program_of(kernel(body, "u64 registers, u64 results, u64 tiles", target="sm_90a", before=before))

    def _product(self, c, a, b):
        sparsity = f", %r5, {self.selector}" * self.is_sparse
        if self.spelling.startswith("mma"):
            return f"{self.spelling} {c}, {a}, {b}, {c}{sparsity};"
        size, words = 2 * self.tile_size, "{%r10, %r11, %r12, %r13}"
        copies = (
            f"ld.global.v4.b32 {words}, [%d2+{start}]; st.shared.v4.b32 [%r4+{start}], {words};"
            for start in range(0, size, 16 * THREADS)
        )
        operands = f"{c}, {a if self.left_in_registers else '%d3'}, %d4{sparsity}, %p0, {self.constants}".rstrip(", ")
        return f"""
            mad.wide.u32 %d2, %r1, {size}, %d2; mad.wide.u32 %d2, %r0, 16, %d2;
            mov.u32 %r3, tile; mad.lo.u32 %r4, %r0, 16, %r3; {" ".join(copies)}
            fence.proxy.async; bar.sync 0;
            bfe.u32 %r3, %r3, 4, 14; add.u32 %r6, %r6, %r3; mov.b64 %d3, {{%r6, %r7}};
            add.u64 %d4, %d3, {self.tile_size // 16}; setp.ne.u32 %p0, %r8, 0;
            wgmma.fence.sync.aligned; {self.spelling} {operands};
            wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""

    def launch(self, folder):
        """Its data lies in files in that folder."""
        registers, tiles = map(np.concatenate, zip(*map(self._data, range(len(self.trials))), strict=True))
        results = {"buffer": "u32", "count": len(self.trials) * THREADS * self.counts[0], "fill": 0}
        arguments = [_buffer(registers, folder / "registers.npy"), results, _buffer(tiles, folder / "tiles.npy")]
        return launch_from_json({"grid": [len(self.trials)], "block": [THREADS], "args": arguments})

    def _data(self, number):
        trial, seed = self.trials[number], f"{self.name} {number}"
        fragments = (
            _words(f"{seed} {index}", name, trial.data, THREADS * count).reshape(THREADS, count)
            for index, (name, count) in enumerate(zip(self.types, self.counts, strict=True))
        )
        common = np.tile([trial.descriptor & 0xFFFFFFFF, trial.descriptor >> 32, trial.accumulates], (THREADS, 1))
        registers = np.hstack([*fragments, self._metadata(seed)[:, None], common]).astype(np.uint32)
        tiles = (_words(f"{seed} tile {index}", self.types[index], trial.data, self.tile_size // 4) for index in (1, 2))
        return registers.ravel(), np.concatenate(list(tiles))

    def _metadata(self, seed):
        choose = itertools.combinations if "ordered" in self.spelling else itertools.permutations
        pairs = [(0, 1), (2, 3)] if "tf32" in self.types else list(choose(range(4), 2))
        nibbles = np.array([low | high << 2 for low, high in pairs])[_noise(seed, THREADS * 8) % len(pairs)]
        return (nibbles.reshape(THREADS, 8) << np.arange(0, 32, 4)).sum(axis=1)


def _buffer(words, path):
    np.save(path, words)
    return {"buffer": "u32", "file": str(path)}


def _noise(seed, count):
    """Random words that no change in numpy's generators can alter."""
    return np.frombuffer(hashlib.shake_128(seed.encode()).digest(4 * count), "<u4").astype(np.int64)


def _words(seed, name, kind, count):
    if name not in FORMATS:
        noise = _noise(seed, count)
        is_near_a_limit = name == "s32" and kind in ("huge", "special")
        return (noise % 4096 + (2**31 - 2048) if is_near_a_limit else noise).astype(np.uint32)
    form, width = FORMATS["f32" if name == "tf32" else name], TYPES[name].width
    bits, choices = _noise(seed, 2 * count * 32 // width).reshape(2, -1)
    top, spread = form.largest >> form.fraction_bits, min(form.bias, 12)
    root = form.bias // 2 * (name != "f32" and form.exponent_bits == 8)  # products reach the ends of f32 from here
    low, high = {
        "varied": (form.bias - spread, form.bias + spread // 2),
        "tiny": (root - 8, root + 2) if root else (0, 3),
        "huge": (top - root - 4, top - root - 1) if root else (top - 2, top),
    }.get(kind, (form.bias - 2, form.bias + 1))
    magnitudes = (low + choices % (high - low + 1)) << form.fraction_bits | bits % form.smallest_normal
    magnitudes = np.minimum(magnitudes, form.largest)
    if kind == "small integers":
        magnitudes = np.array([form.nearest(value) for value in range(4)])[choices % 4]
    if kind == "special":
        specials = np.array(
            [0] * 40 + [1, form.smallest_normal - 1] * 8 + [form.infinity] * 3 + [form.nan, form.largest]
        )
        picks = (choices >> 8) % 128
        magnitudes = np.where(picks < len(specials), specials[picks % len(specials)], magnitudes)
    return (magnitudes | (bits >> 31) * form.sign_bit).astype(f"<u{width // 8}").view("<u4")


def digests(results, case):
    """One for each trial."""
    parts = np.split(np.asarray(results).view(np.uint8), len(case.trials))
    return np.frombuffer(b"".join(hashlib.sha256(part).digest()[:4] for part in parts), "<u4")


_ARITHMETIC = (*map(Trial, _KINDS_OF_DATA), Trial("special", accumulates=False))
_LAYOUTS = tuple(
    Trial("small integers", descriptor(start, leading, stride, swizzle, base_offset))
    for swizzle in _SWIZZLE_MODES
    for start, leading, stride, base_offset in (
        (0, 512, 1024, 0),
        (32, 512, 1024, 0),
        (112, 512, 1024, 0),
        (384, 512, 1024, 0),
        (384, 512, 1024, 3),
        (0, 512, 1024, 5),
        (0, 384, 1152, 0),
        (0, 336, 848, 0),
    )
)
_FLOATS = ("f32.f16.f16", "f16.f16.f16", "f32.bf16.bf16", "f32.tf32.tf32")
_BYTES = ("f32.e4m3.e4m3", "f32.e5m2.e5m2", "f32.e4m3.e5m2", "f16.e4m3.e4m3", "f16.e5m2.e4m3")
_INTEGERS = ("s32.s8.s8", "s32.u8.s8", "satfinite.s32.s8.u8", "satfinite.s32.u8.u8")


def _wgmma(types, columns=8, *, sparse=False, scales=(1, 1), transposed=(0, 0), trials=_ARITHMETIC, **options):
    factor = next(word for word in reversed(types.split(".")) if word in TYPES)
    width = TYPES[factor].width
    flags = transposed[options.get("left_in_registers", False) :] if width == 16 else ()
    constants = ", ".join(map(str, (*scales, *flags))) if factor in FORMATS else ""
    spelling = f"wgmma.mma_async{'.sp' * sparse}.sync.aligned.m64n{columns}k{(256 << sparse) // width}.{types}"
    return Case(spelling, trials, constants, **options)


def _warpgroup_cases():
    for types in (*_FLOATS, *_BYTES, *_INTEGERS):
        has_pairs = types in _FLOATS
        yield _wgmma(types)
        yield _wgmma(types, 24, scales=(-1, 1), left_in_registers=True)
        yield _wgmma(types, sparse=True, scales=(1, -1))
        yield _wgmma(types, 16, sparse=True, scales=(-1, -1), left_in_registers=True, selector=int(has_pairs))
    for in_registers in (False, True):
        yield _wgmma("s32.b1.b1.and.popc", 16, left_in_registers=in_registers)
    yield _wgmma("f32.f16.f16", 256, trials=_ARITHMETIC[:1], tile_size=16384)
    layouts = {"trials": _LAYOUTS, "tile_size": 16384}
    for sparse in (False, True):
        for transposed in ((0, 0), (1, 0), (0, 1)):
            yield _wgmma("f32.f16.f16", 72 if transposed[1] else 16, sparse=sparse, transposed=transposed, **layouts)
        yield _wgmma("f32.bf16.bf16", 8, sparse=sparse, transposed=(0, 1), left_in_registers=True, **layouts)
    yield _wgmma("s32.s8.s8", 16, **layouts)


def _warp_cases():
    trials = _ARITHMETIC[:-1]
    for types in (*_FLOATS, *_BYTES[:3], *_INTEGERS[1:3], "s32.u4.s4", "satfinite.s32.s4.s4"):
        result, _, factor = types.split(".")[-3:]
        width = TYPES[factor].width
        yield Case(f"mma.sync.aligned.m16n8k{256 // width}.row.col.{types}.{result}", trials)
        for bits, sparsity in ((512, "sp::ordered_metadata"), (256, "sp"))[: 1 if types in _BYTES else 2]:
            choices = (1024 if width >= 16 else 512) // bits
            spelling = f"mma.{sparsity}.sync.aligned.m16n8k{bits // width}.row.col.{types}.{result}"
            yield from (Case(spelling, trials, selector=selector) for selector in {choices // 4, choices - 1})
    yield Case("mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.xor.popc", trials[:1])


def cases():
    return {case.name: case for case in (*_warpgroup_cases(), *_warp_cases())}
