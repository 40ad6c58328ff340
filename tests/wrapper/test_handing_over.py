"""The wrapper around real ptxas."""

import pytest
from support.builds import HAZARD, WRAPPER, Workshop
from support.kernels import CORPUS, kernel, line_of
from support.toolchain import new_ptxas, old_ptxas

import ptxrw

CLEAN = (CORPUS / "llvm/gcd.ptx").read_text()
MISSPELT = HAZARD.replace("ret;", "rot;").replace(".version 9.0", ".version 8.0")


@pytest.fixture(scope="module")
def fixed():
    return ptxrw.fix(HAZARD).source.text


@pytest.fixture
def shop(tmp_path):
    shop = Workshop(tmp_path, PTXRW_PTXAS=new_ptxas().path)
    shop.write("k.ptx", HAZARD)
    return shop


def cubin_of(text, *options):
    return new_ptxas().assemble(text, "sm_80", options=options).cubin


def test_the_fixed_module_is_assembled_and_the_users_file_stays(shop, fixed):
    result = shop.wrap("-arch=sm_80", "-O3", "k.ptx", "-o", "k.cubin")
    assert (result.stdout, result.stderr) == ("", "")
    assert shop.read("k.cubin") == cubin_of(fixed) != cubin_of(HAZARD)
    assert shop.read("k.ptx") == HAZARD.encode()


def test_the_value_of_an_option_is_no_input_though_a_file_has_that_name(shop, fixed):
    shop.write("3", "notes")
    shop.wrap("-arch=sm_80", "--opt-level", "3", "k.ptx", "-o", "k.cubin", PTXRW_STRICT=1)
    assert [entry["input"] for entry in shop.log] == ["k.ptx"]
    assert shop.read("k.cubin") == cubin_of(fixed)


def test_a_file_that_cannot_be_opened_is_named_in_plain_words(shop):
    result = shop.wrap("k.ptx", PTXRW_CONFIG="gone.toml", PTXRW_STRICT=1, status=2)
    assert result.stderr.endswith("the build is strict: gone.toml: No such file or directory\n")


def test_the_log_has_the_kernel_the_fix_and_the_proof(shop):
    shop.wrap("-arch=sm_80", "k.ptx")
    (entry,) = shop.log
    (applied,) = entry["applied"]
    assert (entry["input"], entry["outcome"], entry["kernels"]) == ("k.ptx", "fixed", ["halve_rows"])
    assert entry["release"] == str(new_ptxas().release)
    assert (applied["rule"], applied["path"], applied["line"]) == ("leaking-pack", "k.ptx", line_of(HAZARD, "or.b32"))
    assert applied["fix"]["proved"]
    assert applied["fix"]["evidence"]


@pytest.mark.parametrize(
    ("words", "stdin"),
    [
        (["-"], HAZARD),
        (["/dev/stdin"], HAZARD),
        (["--input-as-string", HAZARD], ""),
        (["--options-file", "outer"], ""),
        (["-optf=empty,inner"], ""),
    ],
    ids=["dash", "pipe", "string", "nested options", "two files of options"],
)
def test_every_way_of_giving_an_input(shop, fixed, words, stdin):
    shop.write("a 'b'.ptx", HAZARD)
    shop.write("outer", "-optf\ninner")
    shop.write("inner", "\"a 'b'.ptx\"")
    shop.write("empty", "")
    shop.wrap("-arch", "sm_80", "-O3", *words, stdin=stdin)
    assert shop.read("elf.o") == cubin_of(fixed)


def test_several_inputs_and_an_output_that_exists(shop, fixed):
    for name, text in {"clean.ptx": CLEAN, "fixed.ptx": fixed, "out": HAZARD}.items():
        shop.write(name, text)
    shop.wrap("-arch=sm_80", "clean.ptx", "k.ptx", "-o", "out")
    shop.run(new_ptxas().path, "-arch=sm_80", "clean.ptx", "fixed.ptx", "-o", "expected")
    assert shop.read("out") == shop.read("expected")
    assert shop.outcomes == ["unchanged", "fixed"]


@pytest.mark.parametrize("assembler", [new_ptxas, old_ptxas])
def test_messages_name_the_original_file_and_line(shop, assembler):
    shop.write("my kernel.ptx", MISSPELT)
    words, ptxas = ["-arch=sm_80", "my kernel.ptx"], assembler().path
    alone = shop.run(ptxas, *words, status=255)
    assert shop.wrap(*words, status=255, PTXRW_PTXAS=ptxas).stderr == alone.stderr
    assert shop.outcomes == ["fixed"]


def test_a_name_that_would_crash_ptxas_in_a_directive(shop):
    shop.write('"é".ptx', MISSPELT)
    result = shop.wrap("-arch=sm_80", '"é".ptx', status=255, PTXRW_PTXAS=old_ptxas().path)
    assert f"????.ptx, line {line_of(MISSPELT, 'rot;')};" in result.stderr


def test_line_information_is_that_of_the_fixed_text_and_repeats(shop, fixed):
    for output in ("first", "second"):
        shop.wrap("-arch=sm_80", "-O3", "-lineinfo", "k.ptx", "-o", output)
    assert shop.read("first") == shop.read("second") == cubin_of(fixed, "-lineinfo")


@pytest.mark.parametrize(("words", "status"), [([], 0), (["--help"], 0), (["missing.ptx"], 255), (["-o"], 255)])
def test_a_call_with_nothing_to_fix_is_that_of_ptxas(shop, words, status):
    alone, wrapped = shop.run(new_ptxas().path, *words, status=status), shop.wrap(*words, status=status)
    assert (wrapped.stdout, wrapped.stderr) == (alone.stdout, alone.stderr)


def test_the_version_gains_a_line_that_follows_the_configuration(shop):
    def own_line(**variables):
        *theirs, ours = shop.wrap("--version", **variables).stdout.splitlines()
        assert theirs == shop.run(new_ptxas().path, "--version").stdout.splitlines()
        return ours

    lines = [own_line(), own_line(PTXRW_STRICT=1)]
    assert own_line() == lines[0]
    for settings in ('ignore = ["ptxas"]', "no such setting"):
        shop.write("ptxrw.toml", settings)
        lines.append(own_line())
    assert len(set(lines)) == len(lines)


def test_parallel_calls_leave_whole_lines_in_the_log(shop):
    shop.wrap("-arch=sm_80", "k.ptx")
    processes = [shop.start(WRAPPER, "-arch=sm_80", "k.ptx", "-o", f"{number}.cubin") for number in range(6)]
    assert [process.communicate(timeout=60) for process in processes] == [("", "")] * 6
    assert shop.outcomes == ["fixed"] * 7
    assert len({shop.read(f"{number}.cubin") for number in range(6)}) == 1


def test_the_fixes_are_those_for_the_release_that_assembles(shop):
    atomic = "ld.param.u64 %d0, [src]; ld.global.v2.b16 {%h3, %h4}, [%d0]; red.global.add.noftz.f16 [%d0], %h3;"
    shop.write("k.ptx", kernel(atomic, version="8.0"))
    shop.write("ptxrw.toml", 'ptxas-version = "13.5"')
    for assembler in (old_ptxas(), new_ptxas()):
        shop.wrap("-arch=sm_90", "k.ptx", PTXRW_PTXAS=assembler.path)
    assert [[each["rule"] for each in entry["applied"]] for entry in shop.log] == [["ptxas-half-atomic-crash"], []]
