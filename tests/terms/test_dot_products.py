import pytest

from ptxrw.terms.dot_products import DotProduct
from ptxrw.terms.evaluation import lanes_of
from ptxrw.terms.floats import FORMATS

# From `mma.sync` on an H200: the formats, the addend, the words of a row and of a column, and the result.
RECORDED = [
    ("f16 f16 f16", 0x462F, "29bdb0c0 9e8290d8 2923ab24 b4782309", "c3c0aea4 21a1af82 c81b4483 a769b530", 0x4573),
    ("f16 f16 f16", 0x4B33, "43e62899 b872b172 8b0432e9 c797ab9c", "2590a694 33c61940 b996b1c9 2b39345c", 0x4AEF),
    ("f16 f16 f16", 0xABCA, "96659dcc 9caa215b b207a1f6 263bb4e6", "39ab2d10 26ec3e34 bd56a694 353998ca", 0x32D8),
    (
        "f32 f16 f16",
        0xBC1E03A1,
        "2d162eb7 9d8fc2a8 2ffc1d5c bfa62299",
        "46d837ee ad67b0e9 b4c7b0d8 27362106",
        0x3F80B682,
    ),
    (
        "f32 f16 f16",
        0xBDBDBC6C,
        "b3092b51 32d7a1da 4240317d 1faa27c0",
        "29e225dd b3c79f8e 1cbf363a 2078244d",
        0xBD926FA6,
    ),
    (
        "f32 f16 f16",
        0xBDADBEEC,
        "28d6b5e6 b4b62be7 c562b36a 96139cce",
        "b97a3b14 b6e7ab1a b0d53b55 40dfb34b",
        0x3E91BCE4,
    ),
    (
        "f32 bf16 bf16",
        0xC05B75FC,
        "c0d4bce8 402e3c62 bec040e9 40113f8a",
        "be37bdd5 3cf54141 3dd33cf9 3ec93da0",
        0xBF568F68,
    ),
    (
        "f32 bf16 bf16",
        0xC08DAE25,
        "bd433ee7 bd60bd35 3c5f4010 3dbc4006",
        "bf03bd68 3d5f3fcf 3dc54012 3e053e32",
        0x3F80E0AA,
    ),
    (
        "f32 bf16 bf16",
        0xBE2DAF36,
        "3bc93bdf bf01bed4 3fb4c088 be094120",
        "c10cc0f3 c0e13fac c10cbc89 3d133da1",
        0xC10BD94C,
    ),
    (
        "f32 tf32 tf32",
        0x3D0C6185,
        "be86cf4a 3eaa89cf 3d738912 bc9aaab2",
        "3d6e7143 3e0ce43f 3d90e72e c0d32a28",
        0x3E462674,
    ),
    (
        "f32 tf32 tf32",
        0xBF37F794,
        "3fa4ab5d bfc15ae5 bd9ffe79 bca857f5",
        "3dddef97 bf8ea6d9 bc708562 bdd8b249",
        0x3F8D9B47,
    ),
    (
        "f32 tf32 tf32",
        0xBD23D861,
        "bc893329 bbd431ac bc7bb687 3edb0413",
        "3ed58e59 3d15183a be125320 bfba4dee",
        0xBF2ADB65,
    ),
    (
        "f32 e4m3 e4m3",
        0x4015E7F6,
        "87101731 94099633 9905a40c 3280ab1c",
        "0a99af9b 0b8118a8 b4080097 0e3c2493",
        0x40059E86,
    ),
    (
        "f32 e4m3 e4m3",
        0xBD2B5338,
        "0f1ea814 8c9483b3 3931a390 3c21ae03",
        "8f172ab4 b63e8127 07bd139d 342b1d1d",
        0xBE1516CE,
    ),
    (
        "f32 e4m3 e4m3",
        0x3E89570B,
        "85938e09 3493ad9c 2ea78916 1c130424",
        "13068383 0fb02d97 243f9888 b59e84bc",
        0xBF116D3A,
    ),
    ("f32 tf32 tf32", 0x80000000, "800116c2 00000000 00000000 00000000", "00000000 3380d959 3f800000 00000000", 0x0),
]


@pytest.mark.parametrize(("formats", "addend", "row", "column", "expected"), RECORDED)
def test_sums_have_the_bits_of_the_hardware(formats, addend, row, column, expected):
    function = DotProduct(*(FORMATS[name] for name in formats.split()))
    operands = [addend, *(int(word, 16) for word in f"{row} {column}".split())]
    assert function.on_lanes([lanes_of([operand], 32) for operand in operands]).tolist() == [expected]
