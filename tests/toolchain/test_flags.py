import pytest

from ptxrw.toolchain import Release
from ptxrw.toolchain.flags import PtxasFlags


@pytest.mark.parametrize(
    ("command_line", "level", "words"),
    [
        ("-v  -lineinfo  -O 2 -arch sm_90a -m 64 -fmad false ", 2, ("-lineinfo", "-fmad=false")),
        ("--opt-level=1 --maxrregcount=40 --def-load-cache cg", 1, ("-maxrregcount=40", "-dlcm=cg")),
        ("-O3 --fmad=false -fmad false", 3, ("-fmad=false",)),
        ("k.ptx -g -o k.cubin", 0, ()),
        ("--options-file more.txt -o=elsewhere -optf more.txt --fdevice-time-trace=trace @list other.ptx", None, ()),
        ("--fmad=../file -maxrregcount -o -dlcm", None, ()),
    ],
)
def test_an_artefact_gives_only_flags_that_steer_the_code(command_line, level, words):
    assert PtxasFlags.recorded(command_line) == PtxasFlags(level, words)


@pytest.mark.parametrize("level", [["-O1"], ["-O", "1"], ["--opt-level=1"], ["-O3", "--opt-level", "1"]])
def test_a_user_s_words_are_kept_apart_from_the_level(level):
    assert PtxasFlags.given(["-Ofc", "min", *level, "-c"]) == PtxasFlags(1, ("-Ofc", "min", "-c"))


def test_an_old_ptxas_is_spared_a_flag_that_it_refuses():
    flags = PtxasFlags.recorded("--regAllocOptLevel=2 -lineinfo")
    assert flags.known_to(Release(12, 0)) == ("-lineinfo",)
    assert flags.known_to(Release(12, 8)) == ("-regAllocOptLevel=2", "-lineinfo")
