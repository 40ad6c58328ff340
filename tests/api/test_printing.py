import html
import pickle
import re

import pytest
from support.cli import document
from support.cli import ptxrw as command
from support.kernels import elementwise

import ptxrw


@pytest.fixture(autouse=True)
def _kernels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "add.ptx").write_text(elementwise("add.u32 %r2, %r1, 1;"))
    (tmp_path / "sub.ptx").write_text(elementwise("sub.u32 %r2, %r1, 1;"))
    (tmp_path / "bad.ptx").write_text(elementwise("add.u32 %r2, %r1, %r9; // <script>\x1b[2J</script>"))


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (ptxrw.lint, ("lint", "add.ptx", "bad.ptx")),
        (ptxrw.verify, ("verify", "bad.ptx")),
        (ptxrw.compare, ("verify", "add.ptx", "sub.ptx")),
    ],
)
def test_a_report_prints_as_its_command_does(function, arguments):
    report = function(*arguments[1:])
    assert report.verdict in (ptxrw.Verdict.FINDINGS, ptxrw.Verdict.DIFFERENT)
    assert f"{report}\n" == command(*arguments).stdout
    assert str(pickle.loads(pickle.dumps(report))) == str(report)
    assert "subjects" not in document(*arguments)


def test_a_notebook_gets_the_same_text_escaped():
    report = ptxrw.lint("bad.ptx")
    page = report._repr_html_()
    assert "&lt;script&gt;" in page
    assert set(re.findall(r"</?(\w+)", page)) == {"pre", "span"}
    assert html.unescape(re.sub("<[^>]*>", "", page)).strip() == str(report)
