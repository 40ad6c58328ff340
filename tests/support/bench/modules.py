"""Large inputs: many real kernels in one module, and single functions of any length."""

import re
from pathlib import Path

from support.kernels import BASIC_KERNELS

import ptxrw
from ptxrw.syntax.parser import parse_text
from ptxrw.syntax.tree import Function

HEADER = ".version 9.0\n.target sm_90\n.address_size 64\n"
LIBRARY = Path(__file__).with_name("library.cu")

_DEBUG_LINE = re.compile(r"^[ \t]*\.loc\b.*\n", re.MULTILINE)
_DYNAMIC_SHARED = re.compile(r"^\.extern \.shared .*\n", re.MULTILINE)


def corpus_module(lines):
    """The basic kernels of corpus/ that call no function, repeated under new names to at least so many lines."""
    texts = [path.read_text() for path in BASIC_KERNELS]
    texts = [_DEBUG_LINE.sub("", text) for text in texts if ".func" not in text]
    shared = dict.fromkeys(line for text in texts for line in _DYNAMIC_SHARED.findall(text))
    kernels = [body for text in texts for body in _kernels_of(text).values()]
    module = HEADER + "".join(shared) + "\n".join(kernels) + "\n"
    return multiplied(module, -(-lines // module.count("\n")))


def large_module(given, times=1):
    return multiplied(ptxrw.as_source(given or LIBRARY, "sm_80").text, times)


def multiplied(text, times):
    """The module with each kernel so many times."""
    kernels = _kernels_of(text)
    copies = (
        re.sub(rf"(?<![\w$.%]){re.escape(name)}(?=_param_|\s*\()", f"{name}_{len(text):x}_{number}", body)
        for number in range(1, times)
        for name, body in kernels.items()
    )
    return "\n".join([text, *copies, ""])


def _kernels_of(text):
    functions = (item for item in parse_text(text).statements if isinstance(item, Function))
    return {each.name: text[each.start : each.end] for each in functions if each.kind == "entry" and each.body}


def straight_function(instructions):
    """One block, in which each value has a register of its own and depends on the one before, as after unrolling."""
    return _function(_straight_piece, instructions)


def branching_function(instructions):
    """Guarded loads into registers with no other value, branches and loops, each a few instructions long."""
    return _function(_branching_piece, instructions)


def leaking_function(findings):
    """Packs of a half that may be undefined, each of which is a finding with a fix."""
    return _function(_leaking_piece, findings * _leaking_piece(0).count(";"))


def _leaking_piece(at):
    return f"""\
        {{ .reg .b16 low, high;
        setp.gt.s32 %p{at}, %count, {at};
        @%p{at} ld.global.b16 low, [%in+{4 * at}];
        ld.global.b16 high, [%in+{4 * at + 2}];
        cvt.u32.u16 %a{at}, low;
        cvt.u32.u16 %b{at}, high;
        shl.b32 %b{at}, %b{at}, 16;
        or.b32 %c{at}, %b{at}, %a{at};
        mul.f16x2 %c{at}, %c{at}, %thread;
        mov.b32 {{low, high}}, %c{at};
        st.global.b16 [%out+{4 * at}], high; }}
    """


def _straight_piece(at):
    return f"""\
        ld.global.u32 %a{at}, [%in+{4 * at}];
        mad.lo.u32 %b{at}, %a{at}, {at % 251 + 2}, %sum{at};
        shr.u32 %c{at}, %b{at}, {at % 31 + 1};
        xor.b32 %sum{at + 1}, %b{at}, %c{at};
        st.global.u32 [%out+{4 * at}], %sum{at + 1};
    """


def _branching_piece(at):
    return f"""\
        add.s32 %c{at}, %thread, {at};
        setp.lt.s32 %p{at}, %c{at}, %count;
        @%p{at} ld.global.u32 %a{at}, [%in+{4 * at}];
        add.u32 %b{at}, %a{at}, %sum{at};
        @%p{at} st.global.u32 [%out+{4 * at}], %b{at};
        mov.u32 %sum{at + 1}, %sum{at};
        @!%p{at} bra SKIP{at};
        AGAIN{at}: mad.lo.u32 %sum{at + 1}, %sum{at + 1}, 3, %a{at};
        add.s32 %c{at}, %c{at}, 32;
        setp.lt.s32 %q{at}, %c{at}, %count;
        @%q{at} bra AGAIN{at};
        SKIP{at}: st.global.u32 [%out], %sum{at + 1};
    """


def _function(piece, instructions):
    pieces = instructions // piece(0).count(";")
    body = "".join(piece(at).rstrip(" ") for at in range(pieces))
    return f"""{HEADER}
        .visible .entry long(.param .u64 source, .param .u64 target, .param .u32 count)
        {{
        .reg .pred %p<{pieces}>, %q<{pieces}>;
        .reg .b32 %thread, %count, %a<{pieces}>, %b<{pieces}>, %c<{pieces}>, %sum<{pieces + 1}>;
        .reg .b64 %in, %out;
        ld.param.u64 %in, [source];
        ld.param.u64 %out, [target];
        ld.param.u32 %count, [count];
        mov.u32 %thread, %tid.x;
        mad.wide.u32 %in, %thread, {4 * pieces}, %in;
        mad.wide.u32 %out, %thread, {4 * pieces}, %out;
        mov.u32 %sum0, 0;\n{body}
        ret;
        }}
    """
