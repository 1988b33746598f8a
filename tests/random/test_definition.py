"""The stream against Java's SplitMix64, and against its definition in the manual."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf

from tests.examples import BLOCK, ROOT
from tfsynth.random import Random

# The first three of `new java.util.SplittableRandom(state).nextLong()`, from OpenJDK 17.
JAVA = {
    0: [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F],
    1234567: [0x599ED017FB08FC85, 0x2C73F08458540FA5, 0x883EBCE5A3F27C77],
    18446744073709551615: [0xE4D971771B652C20, 0xE99FF867DBF682C9, 0x382FF84CB27281E9],
}
WORDS = st.integers(0, 2**64 - 1)
INDEX = [0, 1, 2**31, 2**62 - 1]


@pytest.fixture(scope="module")
def manual():
    """The plain Python of the manual."""
    names = {}
    for _, language, code in BLOCK.findall((ROOT / "docs/random-stream.md").read_text()):
        if language == "python" and "tfsynth" not in code:
            exec(code, names)
    return type("Manual", (), names)


@pytest.fixture(scope="module")
def words(manual):
    key = manual.record_key(0, "train", 0)
    return lambda count: [manual.words(key, "x", index, count) for index in INDEX]


@pytest.fixture(params=[False, True], ids=["uncompiled", "compiled"])
def draw(request):
    def run(function):
        def at(index):
            return function(Random.for_records(index))

        result = (tf.function(at, jit_compile=True) if request.param else at)(tf.constant(INDEX))
        return tf.nest.map_structure(lambda tensor: tensor.numpy().tolist(), result)

    return run


@pytest.mark.parametrize("state", JAVA)
def test_the_hash_is_javas_splitmix64(manual, state):
    rng = Random(tf.constant(np.uint64(state)), tf.constant(np.uint64(0)))
    assert rng.fold(tf.range(3)).key.numpy().tolist() == JAVA[state]
    assert [manual.splitmix(state, n) for n in range(3)] == JAVA[state]


@hypothesis.given(WORDS, st.text(), st.integers(0, 2**62), st.text(), WORDS)
def test_words_follow_the_manual(manual, seed, split, epoch, name, index):
    rng = Random.for_records(index, seed=seed, split=split, epoch=epoch)
    expected = manual.words(manual.record_key(seed, split, epoch), name, index, 6)
    assert rng.words(name, [2, 3]).numpy().ravel().tolist() == expected
    expected = manual.words(manual.fold(manual.task_key(seed), split), name, index, 1)
    assert [int(Random.for_task(seed).fold(split).at(index).words(name))] == expected


def test_integers_and_bits_follow_the_manual(manual, words, draw):
    ranges = [(0, 1, "int8"), (-128, 128, "int8"), (-5, 7, "int32"), (0, 2**32, "uint32")]
    ranges += [(0, 2**32 + 1, "int64"), (-(2**63), 2**63, "int64"), (-(2**62), 2**63, "int64")]
    ranges += [(1, 2**64, "uint64")]
    drawn, bits = draw(
        lambda rng: (
            [rng.integers("x", [50], low=a, high=b, dtype=dtype) for a, b, dtype in ranges],
            rng.bits("x", [50]),
        )
    )
    for values, (low, high, _) in zip(drawn, ranges):
        assert values == [[manual.integer(word, low, high) for word in row] for row in words(50)]
    assert bits == [[manual.bit(word) for word in row] for row in words(50)]


def test_choices_follow_the_manual(manual, words, draw):
    tables = [[7], [0, 1, 0], [0.1, 0.2, 0.7], [1e300, 3e300, 1e-300], list(range(37))]
    drawn = draw(lambda rng: [rng.choice("x", [20], weights=weights) for weights in tables])
    for values, weights in zip(drawn, tables):
        assert values == [[manual.choice(word, weights) for word in row] for row in words(20)]


def test_bounds_may_differ_from_record_to_record(manual, words, draw):
    highs = [-2, 1000, 2**32 - 3, 2**63 - 1]
    drawn = draw(lambda rng: rng.integers("x", [50], low=-3, high=tf.constant(highs)[:, None]))
    assert drawn == [[manual.integer(w, -3, h) for w in row] for row, h in zip(words(50), highs)]


def test_uniform_values_follow_the_manual_exactly(manual, words, draw):
    precisions = {"float64": 53, "float32": 24, "float16": 11, "bfloat16": 8}
    drawn = draw(lambda rng: {kind: rng.uniform("x", [9], dtype=kind) for kind in precisions})
    for kind, precision in precisions.items():
        assert drawn[kind] == [[manual.uniform(w, precision) for w in row] for row in words(9)]


@pytest.mark.parametrize("dtype, tolerance", [("float32", 3e-5), ("float64", 1e-12)])
def test_normal_values_follow_the_manual(manual, words, draw, dtype, tolerance):
    expected = np.array([[manual.normal_pair(w) for w in row] for row in words(50)]).reshape(4, -1)
    rows, columns = np.arange(4.0).reshape(4, 1, 1), np.arange(5.0)
    odd, by_row, by_column = draw(
        lambda rng: [
            rng.normal("x", [99], dtype=dtype),
            rng.normal("x", [20, 5], mean=rows, std=0.5, dtype=dtype),
            rng.normal("x", [20, 5], mean=columns, dtype=dtype),
        ]
    )
    assert np.abs(odd - expected[:, :99]).max() < tolerance
    assert np.abs(by_row - (expected.reshape(4, 20, 5) / 2 + rows)).max() < tolerance
    assert np.abs(by_column - (expected.reshape(4, 20, 5) + columns)).max() < tolerance


def test_the_polynomials_hold_at_the_extreme_words(manual, monkeypatch):
    uppers = [0, 2**32 - 1, *np.geomspace(1, 2**32 - 1, 200), *2**32 - np.geomspace(1, 2**31, 50)]
    lowers = [2**31, 2**31 - 1, *np.linspace(0, 2**32 - 1, 65)]
    chosen = [int(upper) << 32 | int(lower) for upper in uppers for lower in lowers]
    monkeypatch.setattr(Random, "words", lambda *_: tf.constant(np.array(chosen, np.uint64)))
    values = Random.for_task().normal("x", [len(chosen), 2]).numpy()
    assert np.abs(values - [manual.normal_pair(word) for word in chosen]).max() < 3e-5
    assert values.max() == pytest.approx(6.66, abs=0.005) == -values.min()


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda rng: rng.normal([3]), TypeError, "starts with its name"),
        (lambda rng: rng.normal("x", 3), TypeError, r"such as \[3\]"),
        (lambda rng: rng.normal("x", [-1]), ValueError, "each axis of shape"),
        (lambda rng: rng.uniform("x", dtype="int32"), ValueError, "dtype cannot be 'int32'"),
        (lambda rng: rng.integers("x", low=3, high=3), ValueError, "low < high"),
        (lambda rng: rng.integers("x", high=300, dtype="uint8"), ValueError, "range of uint8"),
        (lambda rng: rng.integers("x", high=2.5), TypeError, "must be integers"),
        (lambda rng: rng.integers("x", high=2, dtype="float32"), ValueError, "tf.cast"),
    ],
)
def test_a_bad_draw_says_what_is_wrong(call, error, message):
    with pytest.raises(error, match=message):
        call(Random.for_task())
