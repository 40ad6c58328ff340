from importlib.util import find_spec

import pytest

from ptxrw.api import conversion
from ptxrw.api.conversion import lower_ttir
from ptxrw.errors import InputError, UnavailableError, UsageError

needs_triton = pytest.mark.skipif(find_spec("triton") is None, reason="Triton, an optional extra, is not installed")

NARROW = """module {
  tt.func public @narrow(%from: !tt.ptr<f32>, %to: !tt.ptr<f16>) {
    %wide = tt.load %from : !tt.ptr<f32>
    %half = arith.truncf %wide : f32 to f16
    tt.store %to, %half : !tt.ptr<f16>
    tt.return
  }
}
"""


@pytest.fixture
def ttir(tmp_path):
    path = tmp_path / "narrow.ttir"
    path.write_text(NARROW)
    return path


@needs_triton
def test_lowers_a_file_as_people_save_it(ttir):
    ttir.write_text("\ufeff// café\n" + NARROW, encoding="utf-8", newline="\r\n")
    text = lower_ttir(ttir, "sm_86").text
    assert ".target sm_86" in text
    assert "cvt.rn.f16.f32" in text


@needs_triton
def test_bad_ir_is_reported_with_its_line(ttir):
    ttir.write_text(NARROW.replace("truncf %wide", "truncf %unknown"))
    with pytest.raises(InputError, match=r"narrow.ttir:4:\d+: Triton cannot compile it: .*undeclared"):
        lower_ttir(ttir, "sm_80")


@pytest.mark.parametrize("target", [None, "90", "gfx942"])
def test_needs_a_target(ttir, target):
    with pytest.raises(UsageError, match="needs a --target such as sm_90"):
        lower_ttir(ttir, target)


def test_says_how_to_get_triton(ttir, monkeypatch):
    monkeypatch.setattr(conversion, "find_spec", lambda _: None)
    with pytest.raises(UnavailableError, match=r"ptxrw\[triton\]"):
        lower_ttir(ttir, "sm_90")
