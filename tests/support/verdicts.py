"""Puts two small kernels to the whole of `verify`. The pieces of PTX follow `support.running.PROLOGUE`."""

from support.launched import open_launch
from support.running import threaded

from ptxrw.api.equivalence import compare
from ptxrw.findings import Verdict
from ptxrw.syntax.source import Source

LOAD = "ld.global.u32 %r4, [%d2];"
STORE = "st.global.u32 [%d3], %r4;"
COPY = LOAD + STORE
WARP = open_launch(32)
ODD = "and.b32 %r9, %r0, 1; setp.eq.u32 %p1, %r9, 1;"
TILE = ".shared .align 16 .u32 tile[32]; mov.u32 %r10, tile; mad.lo.u32 %r11, %r0, 4, %r10;"
MEET = "barrier.cluster.arrive; barrier.cluster.wait;"
PARTNER = "mov.u32 %r5, %cluster_ctarank; xor.b32 %r5, %r5, 1; mapa.shared::cluster.u32 %r12, %r11, %r5;"
PUT, GET = TILE + LOAD + "st.shared.u32 [%r11], %r4;", PARTNER + "ld.shared::cluster.u32 %r4, [%r12];"
PAIRED = open_launch(4, grid=2, cluster=[2])


def report_on(first, second, *launches, assume=(), **header):
    texts = (text if ".entry" in text else threaded(text, **header) for text in (first, second))
    sources = [Source(path, text) for path, text in zip(("a.ptx", "b.ptx"), texts, strict=True)]
    return compare(*sources, launches=launches, assumptions=assume, timeout=60)


def verdict_on(*arguments, **options):
    return report_on(*arguments, **options).verdict


def assert_unknown(report, words):
    assert report.verdict is Verdict.UNKNOWN
    assert words in " ".join(report.not_checked)
