import pytest
from support.kernels import kernel

import ptxrw

FILES = '.file 1 "/work/k.py"\n.file 2 "/env/site-packages/triton/language/standard.py"\n.file 3 "/work/helpers.py"'
INLINED = ", function_name $L__name, inlined_at"


@pytest.mark.parametrize(
    ("lines", "origin", "frames"),
    [
        (f".loc 1 5 1\n.loc 3 9 1{INLINED} 1 5 1\n.loc 2 70 1{INLINED} 3 9 1", ("/work/helpers.py", 9), [5, 9, 70]),
        (".loc 2 70 1 // standard.py:70:1 @[ standard.py:80:1 @[ k.py:5:1 ] ]", ("/work/k.py", 5), [5, 80, 70]),
        (".loc 1 5 1\n// begin inline asm\n.loc 1 6 1", ("/work/k.py", 5), [5]),
        ("// begin inline asm\n// end inline asm\n.loc 1 6 1", ("/work/k.py", 6), [6]),
        (".loc 2 70 1", ("/env/site-packages/triton/language/standard.py", 70), [70]),
    ],
)
def test_a_finding_lies_at_the_innermost_line_outside_a_library(lines, origin, frames):
    text = kernel(f"ld.param.u64 %d0, [dst];\n{lines}\nst.global.u32 [%d0], %r1;", before=FILES)
    (finding,) = ptxrw.lint(text, options=ptxrw.Options(select=("hazard",))).findings
    assert (finding.origin.path, finding.origin.line) == origin
    assert [frame.line for frame in finding.frames] == frames
