import dataclasses

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

from tfsynth import Field


@pytest.mark.parametrize(
    ("given", "name"),
    [
        (tf.bfloat16, "bfloat16"),
        (ml_dtypes.bfloat16, "bfloat16"),
        (np.uint16, "uint16"),
        (np.dtype("complex64"), "complex64"),
        (tf.string, "string"),
        (bytes, "bytes"),
        (bool, "bool"),
    ],
)
def test_a_type_may_be_a_dtype(given, name):
    assert Field(given).type == name


def test_lists_and_arrays_become_hashable_tuples():
    field = Field("int8", [None, np.int64(2)], choices=np.array([3, 5]), length=[1, 4])
    assert field == Field("int8", (-1, 2), choices=(3, 5), length=(1, 4))
    assert len({field, field.replace()}) == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        field.type = "int16"


def test_a_length_without_a_shape_is_that_of_a_list_or_of_a_text():
    assert Field("int32", length=(1, 3)) == Field("int32", (-1,), length=(1, 3))
    assert Field("bytes", length=16) == Field("bytes", nbytes=(16, 16))
    assert Field("string", (-1,), length=(1, 3)).nbytes is None


def test_the_shape_of_a_single_image_is_that_of_its_pixels():
    expected = Field("bytes", image="png", image_shape=(4, 6, 3))
    assert Field("uint8", (4, 6, 3), image="png") == Field("bytes", (4, 6), image="png") == expected


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"type": "flaot32"}, "Did you mean 'float32'"),
        ({"type": "int"}, "Did you mean 'int64'"),
        ({"dtype": "int32"}, "Did you mean 'type'"),
        ({"type": "int32", "hihg": 3}, "Did you mean 'high'"),
        ({"type": "int32", "max": 3}, "Did you mean 'high'"),
        ({"shape": [3]}, "needs a type"),
        ({"type": "int32", "shape": 3}, "shape must be a list"),
        ({"type": "int32", "shape": [-2]}, "shape must be at least -1"),
        ({"type": "int8", "high": 129}, "int8 holds only -128 to 127"),
        ({"type": "uint8", "low": -1}, "uint8 holds only 0 to 255"),
        ({"type": "float16", "high": 1e6}, "use a wider type"),
        ({"type": "int32", "low": 0.5}, "whole number"),
        ({"type": "int32", "low": 4, "high": 4}, r'"choices": \[4\]'),
        ({"type": "float32", "std": -1}, "std must be at least 0"),
        ({"type": "float32", "low": float("nan")}, "finite"),
        ({"type": "string", "low": 1}, "low does not apply"),
        ({"type": "int32", "choices": []}, "at least one"),
        ({"type": "string", "choices": "abc"}, "choices must be a list"),
        ({"type": "string", "choices": [1]}, "must be text"),
        ({"type": "string", "choices": [b"\xff"]}, "use the type 'bytes'"),
        ({"type": "uint8", "choices": [256]}, "uint8 holds only"),
        ({"type": "int32", "choices": [1, 2], "weights": [1]}, "each of the 2 choices"),
        ({"type": "int32", "choices": [1, 2], "weights": [0, 0]}, "not all"),
        ({"type": "int32", "choices": [1], "high": 5}, "high does not apply"),
        ({"type": "int32", "shape": [3], "choices": [[1, 2]]}, "last dimension"),
        ({"type": "int32", "weights": [1]}, "without choices"),
        ({"type": "int32", "length": [5, 2]}, "min <= max"),
        ({"type": "int32", "shape": [4], "length": [1, 2]}, r"such as \[-1, 4\]"),
        ({"type": "int32", "present": 50}, "at most 1"),
        ({"type": "bytes", "image": "jpg"}, "Did you mean 'jpeg'"),
        ({"type": "bytes", "image": "jpeg", "shape": [8, 8, 4]}, "channels from"),
        ({"type": "float32", "image": "png"}, "type 'bytes'"),
        ({"type": "float32", "one_hot": True}, "ends with the classes"),
        ({"type": "float32", "count_of": "a"}, "single integer"),
        ({"type": "string", "holds": "float32"}, "needs the type 'bytes'"),
        ({"type": "string", "alphabet": "äö"}, "ASCII"),
        ({"type": "int8", "shape": [4], "pad": 0}, "pad needs a varying length"),
        ({"type": "uint8", "length": [1, 4], "pad": -1}, "uint8 holds only"),
        ({"type": "string", "length": [1, 4], "pad": 0}, "pad must be text"),
        ({"type": "int8", "shape": [4], "length": [1, 5], "pad": 0}, "5 does not fit"),
        ({"type": "int8", "length": [1, 5], "length_quantiles": [1, 2, 9]}, "ends of length"),
        ({"type": "int8", "mask_of": "a", "high": 2}, "high does not apply"),
        ({"type": "float32", "zipf": 1}, "zipf needs integers"),
        ({"type": "float32", "quantiles": [1, 3, 2]}, "rising order"),
        ({"type": "float32", "quantiles": []}, "two or more"),
        ({"type": "int8", "quantiles": [1, 3], "high": 3}, "beyond low or high"),
        ({"type": "float32", "shape": [3], "boxes": True}, "ends with 4"),
        ({"type": "int8", "shape": [4], "boxes": True, "low": [5, 0, 0, 0]}, "may not exceed"),
        ({"type": "float32", "shape": [3], "low": [1, 2]}, "it has 2"),
        ({"type": "float32", "shape": [2], "low": [1, 2], "high": 2}, "at place 1, high"),
        ({"type": "bytes", "image": "png", "image_shape": [[9, 3], 4]}, "min <= max"),
        ({"type": "bytes", "tensor_shape": [3]}, "needs the type of the tensor"),
        ({"type": "float32", "unique": True}, "integers or text"),
        ({"type": "int32", "unit": "seconds"}, "like 'datetime64"),
        ({"type": "int32", "correlations": {"a": 2}}, "at most 1"),
        ({"type": "string", "correlations": {"a": 0.5}}, "not a single value or a vector"),
        ({"type": "int32", "given": "y"}, "go together"),
        ({"type": "int32", "given": "y", "cases": [{}, {"hihg": 3}]}, "case 1.*mean 'high'"),
        ({"type": "int8", "given": "y", "cases": [{"high": 300}]}, "case 0.*int8 holds only"),
        ({"type": "int8", "shape": [3], "default": [1, 2]}, "fills the shape"),
    ],
)
def test_a_bad_description_is_refused_with_its_cure(keys, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Field.from_dict(keys)
