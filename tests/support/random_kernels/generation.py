"""Generates well-defined kernels of integer and float arithmetic, memory accesses, branches and short loops."""

import re
from itertools import count
from random import Random

from support.kernels import kernel
from support.launches import buffer, launch

BLOCK = 256
WORDS = 8  # that each thread loads and stores: five integers and three floats
LAUNCH = launch(buffer("u32", BLOCK * WORDS), buffer("u32", BLOCK * WORDS, fill=0), block=BLOCK, random="edges")

_INTEGERS, _FLOATS = [f"%r{number}" for number in range(5)], ["%f0", "%f1", "%f2"]
_ADDRESSES = f"""\
ld.param.u64 %d10, [src]; ld.param.u64 %d11, [dst]; mov.u32 %r10, %tid.x;
cvta.to.global.u64 %d10, %d10; mad.wide.u32 %d10, %r10, {4 * WORDS}, %d10;
cvta.to.global.u64 %d11, %d11; mad.wide.u32 %d11, %r10, {4 * WORDS}, %d11;"""
_PREDICATES = "setp.lt.s32 %p0, %r0, %r1; setp.lt.u32 %p1, %r2, %r3; setp.gt.f32 %p2, %f0, %f1;"
_EDGES = (0, 1, 2, 7, 31, 32, 0x7F, 0x80, 0xFF, 0x7FFF, 0x8000, 0xFFFF, 0x10000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF)
_FLOAT_EDGES = (0, 0x80000000, 0x3F800000, 0xBF800000, 0x40000000, 0x3F000000, 0x3DCCCCCD, 0x7F800000, 0x00000001)
_HALVES = "mov.b32 {%h0, %h1}, $r;"
_PAIRS = "mov.b64 %d0, {$r, $r}; mov.b64 %d1, {$r, $r};"

# `(a|b)` is a choice, and `$x` a placeholder of `_Generator._filled`. Each is drawn anew, but `$s` once a statement.
# Floats meet integers only in comparisons and conversions, since the bits of a NaN are open.
_INTEGER_STATEMENTS = (
    "(add|sub|mul.lo|mul.hi|min|max).$s32 $r, $v, $v;",
    "(add|sub).sat.s32 $r, $v, $v;",
    "(and|or|xor).b32 $r, $v, $v;",
    "(not.b32|cnot.b32|neg.s32|abs.s32|popc.b32|clz.b32|brev.b32|bfind.$s32) $r, $r;",
    "(mad.lo|mad.hi|sad).$s32 $r, $v, $v, $v;",
    "(shl.b32|shr.$s32) $r, $r, ($n|$n|$r);",
    "shf.(l|r).(wrap|clamp).b32 $r, $v, $r, ($n|$r);",
    "bfe.$s32 $r, $r, $n, $n;",
    "bfi.b32 $r, $v, $r, $n, $n;",
    "prmt.b32 $r, $r, $v, $h;",
    "lop3.b32 $r, $r, $v, $r, $b;",
    "dp4a.$s32.(u|s)32 $r, $r, $r, $r;",
    "(div|rem).u32 $r, $r, (2|3|7|10|12|365);",
    "cvt.$s32.$s(8|16) $r, $r;",
    "cvt.sat.(u|s)(8|16).$s32 $r, $r;",
    "setp.(eq|ne|lt|le|gt|ge).$s32 $p, $r, $v;",
    "set.(eq|ne|lt|ge).u32.$s32 $r, $r, $v;",
    "selp.b32 $r, $v, $v, $p;",
    "slct.u32.s32 $r, $v, $v, $r;",
    "@(!|)$p (add.u32|xor.b32|sub.s32) $r, $r, $v;",
    "add.cc.u32 $r, $r, $v; addc.u32 $r, $r, $v;",
    "sub.cc.u32 $r, $v, $r; subc.u32 $r, $r, $v;",
    _HALVES + "(add|sub|mul.lo|mul.hi|min|max).$s16 %h0, %h0, %h1; cvt.$s32.$s16 $r, %h0;",
    _HALVES + "(abs.s16|neg.s16|not.b16) %h0, %h0; mov.b32 $r, {%h0, %h1};",
    "mul.wide.$s32 %d0, $r, $v; (shl.b64|shr.$s64) %d0, %d0, $w; (cvt.u32.u64 $r, %d0|mov.b64 {%r9, $r}, %d0);",
    _PAIRS + "(add.$s64|sub.$s64|min.$s64|xor.b64) %d0, %d0, %d1; mov.b64 {%r8, %r9}, %d0; xor.b32 $r, %r8, %r9;",
)
_FLOAT_STATEMENTS = (
    "(add|sub|mul)(|.rn|.rz|.rm)(||.ftz).f32 $f, $f, $g;",
    "mul.f32 %f9, $f, $g; (add|sub).f32 $f, %f9, $f;",
    "fma.(rn|rz|rp)(||.ftz)(||.sat).f32 $f, $f, $g, $g;",
    "(min|max)(||.ftz|.NaN).f32 $f, $f, $g;",
    "(neg|abs).f32 $f, $f;",
    "setp.(eq|ne|lt|ge|ltu|geu|nan).f32 $p, $f, $g;",
    "selp.f32 $f, $f, $g, $p;",
    "cvt.(rn|rz).f32.$s32 $f, $r;",
    "cvt.(rni|rzi|rmi).$s32.f32 $r, $f;",
    "cvt.(rni|rzi|sat).f32.f32 $f, $f;",
    "cvt.(rn|rz).f16.f32 %h0, $f; cvt.f32.f16 $f, %h0;",
)
_SEQUENCE_STATEMENTS = (  # ptxas expands each into many instructions
    "or.b32 %r9, $r, 1; (div|rem).u32 $r, $r, %r9;",
    "div.rn.f32 $f, $f, $f;",
    "(sqrt.rn|rcp.rn).f32 $f, $f;",
)
_MEMORY_STATEMENTS = (
    "ld.global.u32 $r, [%d10+$o];",
    "ld.global.$s(8|16) $r, [%d10+$o];",
    "@(!|)$p ld.global.u32 $r, [%d10+$o];",
    "and.b32 %r9, $r, 3; mad.wide.u32 %d0, %r9, 4, %d10; ld.global.u32 $r, [%d0];",
    "st.global.u(8|16|32) [%d11+$o], $r; ld.global.u32 $r, [%d11+$o];",
    "@(!|)$p st.global.u32 [%d11+$o], $r; ld.global.$s16 $r, [%d11+$o];",
)
_WEIGHTS = {_INTEGER_STATEMENTS: 66, _FLOAT_STATEMENTS: 18, _MEMORY_STATEMENTS: 8, _SEQUENCE_STATEMENTS: 1}
_CHOICE, _PLACEHOLDER = re.compile(r"\(([^()]*)\)"), re.compile(r"\$(\w)")
_SHARE_OF_CONTROL = 0.08
_DEEPEST_NESTING = 2


def generated_kernel(seed, fewest=8, most=24):
    """Returns a module of about so many statements. Each thread turns its words of `src` into its words of `dst`."""
    random = Random(seed)
    return around(_Generator(random).statements(random.randint(fewest, most)))


def around(statements):
    """Returns the module that runs these statements between the loads and the stores."""
    registers = list(enumerate((*_INTEGERS, *_FLOATS)))
    loads = (f"ld.global.b32 {name}, [%d10+{4 * word}];" for word, name in registers)
    stores = (f"st.global.b32 [%d11+{4 * word}], {name};" for word, name in registers)
    return kernel("\n".join((_ADDRESSES, *loads, _PREDICATES, *statements, *stores)), "u64 src, u64 dst")


def joined(modules):
    """Returns one module with the kernel of each of these, under its name."""
    parts = {name: text.partition(".visible .entry k") for name, text in modules.items()}
    header = next(iter(parts.values()))[0]
    return header + "".join(f".visible .entry {name}{rest}" for name, (_, _, rest) in parts.items())


class _Generator:
    def __init__(self, random):
        self._random = random
        self._labels = count()

    def statements(self, wanted, depth=0):
        random, lines = self._random, []
        while len(lines) < wanted:
            if depth < _DEEPEST_NESTING and random.random() < _SHARE_OF_CONTROL:
                lines += random.choice((self._branch, self._loop))(f"L{next(self._labels)}", depth)
            else:
                (family,) = random.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
                lines.append(self._filled(random.choice(family)))
        return lines

    def _body(self, depth):
        return self.statements(self._random.randint(1, 3), depth + 1)

    def _branch(self, label, depth):
        test = self._filled(f"@(!|)$p bra {label}_ELSE;")
        return [test, *self._body(depth), f"bra {label}; {label}_ELSE:", *self._body(depth), f"{label}:"]

    def _loop(self, label, depth):
        counter = f"%r{20 + depth}"
        start = self._filled(f"(mov.u32 {counter}, (2|3|4)|and.b32 {counter}, $r, 3); {label}:")
        latch = f"sub.s32 {counter}, {counter}, 1; setp.gt.s32 %p9, {counter}, 0; @%p9 bra {label};"
        return [start, *self._body(depth), latch]

    def _filled(self, template):
        random, sign = self._random, self._random.choice("us")
        while (chosen := _CHOICE.sub(lambda match: random.choice(match[1].split("|")), template)) != template:
            template = chosen
        options = {
            "s": [sign],
            "r": _INTEGERS,
            "v": [*_INTEGERS * 8, *map(hex, _EDGES), *(hex(random.getrandbits(bits)) for bits in (5, 16, 32))],
            "f": _FLOATS,
            "g": [*_FLOATS * 6, *(f"0f{bits:08X}" for bits in _FLOAT_EDGES)],
            "p": ["%p0", "%p1", "%p2"],
            "n": range(34),  # a shift of 32 bits, or a field of them
            "w": range(66),
            "b": range(1 << 8),
            "h": range(1 << 16),
            "o": range(0, 4 * len(_INTEGERS), 4),
        }
        return _PLACEHOLDER.sub(lambda match: str(random.choice(options[match[1]])), template)
