import re
import shutil
from xml.etree import ElementTree

import pytest
from support.cli import ptxrw as command
from support.kernels import CORPUS, kernel, line_of

import ptxrw
from ptxrw.drawing.labels import text

needs_graphviz = pytest.mark.skipif(shutil.which("dot") is None, reason="Graphviz is not installed")

CROSSED = kernel("""
    ld.param.u64 %d1, [src];
    AGAIN:
    ld.global.b32 %r1, [%d1];
    mov.b32 {%h1, %h2}, %r1;
    mov.b32 %r2, {%h2, %h1};
    add.f16 %h3, %h1, %h2;
    st.global.b32 [%d1], %r2;
    setp.eq.b16 %p1, %h3, 0;
    @!%p1 bra AGAIN;
""")


def colours(dot):
    return {name: colour for colour, name in re.findall(r'bgcolor="([^"]+)">(%[^<]+)<', dot)}


def test_control_flow_shows_the_loop_and_its_guard():
    dot = ptxrw.graph(CROSSED)
    assert re.search(r"(\d+) -> \1 \[label=< !%p1> style=dashed\]", dot)
    assert dot.count("->") == 5


def test_halves_keep_their_colour_wherever_they_go():
    of = colours(ptxrw.graph(CROSSED, finding="crossed-halves"))
    assert of["%r1 low"] == of["%h1"] == of["%r2 high"] != of["%r1 high"] == of["%h2"] == of["%r2 low"]


def test_a_slice_holds_only_the_data_behind_its_line():
    of = colours(ptxrw.graph(CROSSED, line=line_of(CROSSED, "add.f16")))
    assert set(of) == {"%r1 high", "%r1 low", "%h1", "%h2", "%h3"}
    assert of["%h3"] == "gray75"


def test_text_stays_text():
    assert text('<b>"\\N"&') == "&lt;b&gt;&quot;&#92;N&quot;&amp;"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--line", 1], "1: no instruction"),
        (["--finding", "crossed-halves"], "no finding"),
        (["--kernel", "x"], "no kernel"),
    ],
)
def test_nothing_to_draw_is_an_error(arguments, cause):
    outcome = command("graph", CORPUS / "masked_pack.ptx", *arguments)
    assert outcome.exit_code == 2
    assert cause in outcome.stderr


@needs_graphviz
def test_svg_by_the_name_of_the_output(tmp_path):
    outcome = command("graph", CORPUS / "masked_pack.ptx", "--finding", "leaking-pack", "-o", tmp_path / "pack.svg")
    assert outcome.exit_code == 0
    assert "or.b32" in "".join(ElementTree.parse(tmp_path / "pack.svg").getroot().itertext())


def test_svg_without_graphviz_says_so(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ptxrw.UnavailableError, match="Graphviz"):
        ptxrw.graph(CROSSED, output_format="svg")
