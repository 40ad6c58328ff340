import numpy as np
import pytest

from ptxrw.errors import InputError
from ptxrw.launch import launch_from_json, launch_to_json
from ptxrw.launch.labels import TensorView, element_name
from ptxrw.launch.model import without_samples

WHOLE = np.arange(120).reshape(4, 5, 6)


@pytest.mark.parametrize("view", [WHOLE, WHOLE.T, WHOLE[1:, ::2, 1:4], WHOLE[::-1, 2:3, ::-2], WHOLE[2, :, 3]])
def test_an_element_has_the_index_that_numpy_gives_it(view):
    tensor = TensorView("x", view.shape, tuple(stride // view.itemsize for stride in view.strides), int(view.flat[0]))
    assert {element: tensor.index_of(element) for element in range(-9, 130) if tensor.holds(element)} == {
        element: index for index, element in np.ndenumerate(view)
    }


@pytest.mark.parametrize(
    ("element", "name"),
    [
        (68, "x[3, 17], past its shape of (4, 17)"),
        (104, "x[6, 2], past its shape of (4, 17)"),
        (-1, "x[0, -1], before its shape of (4, 17)"),
        (204, "y[2]"),
        (205, "y + 5, outside its elements"),
    ],
)
def test_an_element_is_named_by_the_nearest_tensor(element, name):
    views = [TensorView("x", (4, 17), (17, 1)), TensorView("y", (8,), (2,), 200)]
    assert element_name("arg0", views, element) == name


def launch(*args):
    return {"grid": [1, 1, 1], "block": [1, 1, 1], "args": list(args)}


def test_labels_and_samples_are_written_as_they_are_read():
    document = launch(
        {"name": "x", "shape": [2], "buffer": "f32", "count": 4, "fill": 1.0, "sample": True, "byte_offset": 8},
        {"name": "y", "shape": [2], "strides": [2], "pointer": "arg0", "byte_offset": 4},
        {"name": "n", "s32": 2},
    )
    read = launch_from_json(document)
    assert launch_to_json(read) == document
    assert read.views_of("arg0") == (TensorView("x", (2,), (1,), 2), TensorView("y", (2,), (2,), 1))
    assert (read.args[0].is_free, without_samples(read).args[0].is_free) == (False, True)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"shape": [4]}, "'name' is missing"),
        ({"name": "x", "strides": [1]}, "'shape' is missing"),
        ({"name": "x", "shape": [4], "strides": [1, 1]}, "to go with the shape"),
        ({"name": "\x1b"}, "expected a name"),
        ({"sample": 1}, "true or false"),
        ({"byte_offset": 17}, "points past"),
    ],
)
def test_bad_keys(keys, cause):
    with pytest.raises(InputError, match=cause):
        launch_from_json(launch({"buffer": "f32", "count": 4, **keys}))
