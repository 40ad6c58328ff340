import json
import subprocess
import sys

import numpy as np
import pytest
from support.launches import buffer, launch

from ptxrw.errors import InputError
from ptxrw.launch import Dimensions, launch_from_json, launch_to_json, load_launch, save_launch
from ptxrw.launch.contents import contents_of

EVERYTHING = """{
  "kernel": "größe", "grid": [16, 2], "block": 64, "cluster": [2], "shared": 65536,
  "only_blocks": [3, [15, 1]], "seed": 7, "random": "edges",
  "globals": {"limit": 32, "table": {"f32": [0.1, "-inf"]}, "scratch": {"buffer": "u8", "count": 9}},
  "args": [
    {"buffer": "f16", "count": 2147483648, "fill": "nan", "at": {"2000000000": [1.5, "0x7c01"], "5": -0.0}},
    {"buffer": "e4m3", "values": [1, 2, 448]},
    {"struct": [{"u8": 1}, {"buffer": "s32", "count": 4}, {"pointer": "arg0", "byte_offset": 6}, {"f64": null}]},
    {"pointer": "arg2.1"}, -5, 0.25, "0xff", null, [1, 2]
  ]
}"""


def load(tmp_path, content):
    path = tmp_path / "launch.json"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_launch(path)


def with_argument(argument):
    return f'{{"grid": [4], "block": [1], "args": [\n7,\n{argument}\n]}}'


def test_every_spelling_survives_saving(tmp_path):
    original = load(tmp_path, EVERYTHING)
    assert (original.block, original.only_blocks) == (Dimensions(64, 1, 1), ((3, 0, 0), (15, 1, 0)))
    assert list(original.buffers) == ["arg0", "arg1", "arg2.1", "scratch"]
    save_launch(original, tmp_path / "saved.json")
    assert load_launch(tmp_path / "saved.json") == original
    assert launch_from_json(json.loads(json.dumps(launch_to_json(original), allow_nan=False))) == original


def test_a_file_as_people_save_it(tmp_path):
    assert load(tmp_path, "\ufeff" + EVERYTHING.replace("\n", "\r\n")) == load(tmp_path, EVERYTHING)


def test_reading_imports_no_numpy():
    code = "import sys, ptxrw.launch.assumptions; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ('{"buffer": "f16", "cuont": 4}', "args[1].cuont: unknown key; did you mean 'count'?"),
        ('{"bufer": "f16", "count": 4}', "did you mean 'buffer'?"),
        ('{"buffer": "fp16", "count": 4}', "did you mean 'f16'?"),
        ('{"buffer": "f16"}', "'count' is missing"),
        ('{"buffer": "f16", "count": -1}', "expected an integer from 0"),
        ('{"buffer": "f16", "count": true}', "found true"),
        ('{"buffer": "f16", "count": 1000000000000000}', "expected an integer from 0"),
        ('{"buffer": "f16", "count": 4, "fill": 70000}', "70000 does not fit in f16"),
        ('{"buffer": "u8", "count": 4, "fill": 0, "values": [1]}', "both 'fill' and 'values'"),
        ('{"buffer": "u8", "count": 1, "values": [1, 2]}', "2 values are more than the count of 1"),
        ('{"buffer": "u8", "count": 4, "values": []}', "not empty"),
        ('{"buffer": "u8", "count": 4, "at": {"3": [1, 2]}}', "reaches past"),
        ('{"buffer": "u8", "count": 4, "at": {"0": [1, 2], "1": 3}}', "element 1 is given twice"),
        ('{"buffer": "u8", "count": 4, "at": {"-1": 3}}', "index of an element"),
        ('{"buffer": "u8", "file": "nowhere.npy"}', "nowhere.npy does not exist"),
        ('{"buffer": "u8", "file": "."}', "is not a file"),
        ('{"pointer": "arg0"}', "'arg0' is not a buffer"),
        ('{"buffer": "u8", "count": 4}, {"pointer": "arg1", "byte_offset": 5}', "past the 4 bytes of arg1"),
        ('{"struct": [5]}', "a field with its type"),
        ('{"struct": [{"struct": []}]}', "cannot hold a struct"),
        ('{"u8": 1, "u16": 2}', "one type with its value"),
        ('"five"', "expected a number"),
        ("[[1]]", "expected a number"),
        ("5 6", "is not valid JSON"),
    ],
)
def test_a_bad_argument_is_named_with_its_line(tmp_path, argument, cause):
    with pytest.raises(InputError) as raised:
        load(tmp_path, with_argument(argument))
    assert cause in raised.value.cause
    assert (raised.value.path, raised.value.line) == (str(tmp_path / "launch.json"), 3)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"grid": [0]}, "from 1 to 2147483647"),
        ({"grid": [1, 1, 1, 1]}, "at most three"),
        ({"block": [64, 32]}, "2048 threads are more than the limit"),
        ({"grid": [3], "cluster": [2]}, "does not divide"),
        ({"grid": [3], "only_blocks": [3]}, "from 0 to 2"),
        ({"only_blocks": []}, "not empty"),
        ({"shared": 2**30}, "from 0 to"),
        ({"kernel": 5}, "expected a name"),
        ({"global": {}}, "did you mean 'globals'"),
    ],
)
def test_bad_settings(settings, cause):
    with pytest.raises(InputError, match=cause):
        launch(**settings)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("[]", "expected an object"),
        ("{}", "'grid' is missing"),
        (b"\x7fELF\xff\xfe", "not UTF-8"),
        ("[" * 100_000, "nested too deeply"),
        ('{"grid": [1], "grid": [2]}', "'grid' twice"),
        (with_argument("1e999"), "too large"),
        (with_argument("9" * 5000), "digits"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_what_is_no_launch_file(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        load(tmp_path, content)


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
@pytest.mark.parametrize("order", "CF")
def test_a_data_file_lies_beside_the_launch_and_follows_it(tmp_path, dtype, order):
    np.save(tmp_path / "matrix.npy", np.array([[1, 2, 3], [4, 5, 6]], dtype, order=order))
    (tmp_path / "elsewhere").mkdir()
    save_launch(load(tmp_path, with_argument('{"buffer": "f32", "file": "matrix.npy"}')), tmp_path / "elsewhere/l.json")
    contents = contents_of(load_launch(tmp_path / "elsewhere/l.json"))["arg1"]
    assert contents.read(0, 24).view("<f4").tolist() == [1, 2, 3, 4, 5, 6]


def test_any_other_data_file_is_raw_elements(tmp_path):
    (tmp_path / "dump.bin").write_bytes(b"\x01\x00\x02\x01")
    contents = contents_of(launch(buffer("u16", 2, file=str(tmp_path / "dump.bin"))))["arg0"]
    assert contents.elements(0, 2).tolist() == [1, 0x102]


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros(4), "holds float64, not f32"),
        (np.zeros(4, np.int32), "holds int32, not f32"),
        (np.zeros(5, np.float32), "holds 5 elements, but the count is 4"),
        (np.array([print] * 4), "not a readable .npy array"),
    ],
)
def test_a_data_file_must_fit(tmp_path, array, cause):
    np.save(tmp_path / "data.npy", array)
    with pytest.raises(InputError, match=cause):
        launch(buffer("f32", 4, file=str(tmp_path / "data.npy")))


@pytest.mark.parametrize("length", [0, 5, 40, 130])
def test_a_truncated_data_file_is_refused(tmp_path, length):
    path = tmp_path / "data.npy"
    np.save(path, np.zeros(4, np.float32))
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=r"not a readable \.npy array"):
        launch(buffer("f32", 4, file=str(path)))


def test_a_damaged_header_is_refused(tmp_path):
    path = tmp_path / "data.npy"
    np.save(path, np.zeros(4, np.float32))
    path.write_bytes(path.read_bytes().replace(b" 'shape'", b"b'shape'"))
    with pytest.raises(InputError, match=r"not a readable \.npy array"):
        launch(buffer("f32", 4, file=str(path)))


def test_pythons_bare_nan_is_the_same_as_the_string(tmp_path):
    assert load(tmp_path, with_argument("NaN")) == load(tmp_path, with_argument('"nan"'))
