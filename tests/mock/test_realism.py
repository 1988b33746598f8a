"""A mock has its original's padding, quartiles and structural rules."""

import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tfsynth import Field, Like, infer_schema

COUNT, WIDTH, MOCKS = 1000, 48, 40_000
rng = np.random.default_rng(0)


def quartiles(values, axis=None):
    return np.quantile(values, [0.25, 0.5, 0.75], axis)


def texts(values):
    return np.array(list(values), object)


def tokens():
    lengths = np.minimum(rng.lognormal(2.8, 0.6, (COUNT, 1)).astype(int) + 3, WIDTH)
    real = np.arange(WIDTH) < lengths
    ranks = np.arange(1, 30_000)
    ids = rng.choice(ranks + 1, real.shape, p=1 / ranks / np.sum(1 / ranks))
    picked = np.arange(6) < np.minimum(lengths // 4 + 1, 6)
    late = np.arange(20)[::-1] < rng.integers(0, 15, (COUNT, 1))
    return {
        "mask": real.astype("int32"),
        "ids": np.where(real, ids, 1),
        "labels": np.where(real, ids, -100),
        "segments": (real & (np.arange(WIDTH) >= lengths // 2)).astype("int64"),
        "tags": rng.integers(5, size=real.shape) * real,
        "place": np.tile(np.arange(WIDTH), (COUNT, 1)),
        "length": lengths[:, 0],
        "masked_positions": rng.integers(1, lengths, picked.shape) * picked,
        "masked_weights": picked.astype("float32"),
        "late": np.where(late, rng.normal(size=late.shape), -1).astype("float32"),
    }


def numbers():
    corner = rng.uniform(0, 0.7, (COUNT, 2))
    columns = rng.normal(-120, 2, COUNT), rng.lognormal(7, 1, COUNT), rng.integers(2, size=COUNT)
    return {
        "count": np.floor(rng.lognormal(2, 2, COUNT)).astype("float32"),
        "price": rng.gamma(6, 20, COUNT),
        "mostly_zero": rng.exponential(900, COUNT).astype("int64") * (rng.random(COUNT) < 0.4),
        "row": np.stack(columns, 1).astype("float32"),
        "date": rng.integers([1900, 1, 1], [2000, 13, 29], (COUNT, 3)),
        "sorted_box": np.sort(rng.random((COUNT, 2, 2), "f"), 1).reshape(COUNT, 4),
        "small_box": np.hstack([corner, corner + rng.uniform(0.02, 0.3, (COUNT, 2))]),
        "xmin": corner[:, 0],
        "xmax": corner[:, 0] + rng.uniform(0.02, 0.3, COUNT),
    }


TOKENS, NUMBERS = tokens(), numbers()


@pytest.fixture(scope="module")
def mock_tokens(tmp_path_factory):
    path = tmp_path_factory.mktemp("real") / "tokens.tfrecord"
    return Like(tfsynth.write(TOKENS, path, manifest=False)).records(0, MOCKS // 4)


@pytest.fixture(scope="module")
def mock_numbers():
    return Like(NUMBERS).records(0, MOCKS)


@pytest.mark.parametrize(("name", "pad"), [("ids", 1), ("masked_weights", 0), ("late", -1)])
def test_the_share_of_padding_and_the_real_values_are_the_originals(mock_tokens, name, pad):
    real, mock = TOKENS[name], mock_tokens[name]
    assert np.mean(mock == pad) == pytest.approx(np.mean(real == pad), 0.03)
    expected = pytest.approx(quartiles(real[real != pad]), 0.05, 0.05)
    assert quartiles(mock[mock != pad]) == expected


def test_every_rule_of_a_token_file_holds_in_every_record(mock_tokens):
    mock = mock_tokens
    real = np.arange(WIDTH) < mock["length"][:, None]
    assert np.array_equal(mock["mask"], real)
    assert np.array_equal(mock["ids"] != 1, real)
    assert np.array_equal(mock["labels"], np.where(real, mock["ids"], -100))
    assert (np.diff(np.where(real, mock["segments"], 1)) >= 0).all()
    assert (set(mock["tags"][real]), set(mock["tags"][~real])) == (set(range(5)), {0})
    assert (mock["place"] == np.arange(WIDTH)).all()
    assert (mock["masked_positions"] < mock["length"][:, None]).all()
    assert np.array_equal(mock["masked_weights"], mock["masked_positions"] > 0)
    assert (np.diff((mock["late"] != -1).astype(int)) >= 0).all()


@pytest.mark.parametrize("name", NUMBERS)
def test_each_place_has_the_originals_quartiles_and_range(mock_numbers, name):
    real, mock = NUMBERS[name], mock_numbers[name]
    assert quartiles(mock, 0) == pytest.approx(quartiles(real, 0), 0.05)
    assert real.min() <= mock.min() < mock.max() <= real.max()


def test_boxes_stay_in_order_and_flags_stay_flags(mock_numbers):
    for boxes in (mock_numbers["sorted_box"], mock_numbers["small_box"]):
        assert (boxes[:, :2] < boxes[:, 2:]).all()
    assert (mock_numbers["xmin"] < mock_numbers["xmax"]).all()
    assert set(mock_numbers["row"][:, 2]) == {0, 1}
    assert mock_numbers["date"].max(0).tolist() == [1999, 12, 28]


def test_a_power_law_is_found():
    ranks = np.arange(1, 5001)
    values = rng.choice(ranks, (COUNT, 300), p=ranks**-1.2 / np.sum(ranks**-1.2))
    assert infer_schema(values)["x"].zipf == pytest.approx(1.2, abs=0.01)


def test_a_mask_may_cover_an_end_token_that_is_also_the_padding():
    lengths = rng.integers(2, 12, (200, 1))
    ids = np.where(np.arange(12) < lengths, rng.integers(900, size=(200, 12)), 900)
    schema = infer_schema({"ids": ids, "mask": np.arange(12) <= lengths})
    assert (schema["mask"].length, schema["ids"].length_of) == ((3, 12), "mask")


def test_batches_of_several_widths_text_and_rows_are_padded_too():
    def record(n):
        return (
            tf.range(1, n),
            tf.fill([n - 1], "word"),
            tf.random.stateless_normal([n - 1, 2], [n, 0]),
        )

    real = (
        tf.data.Dataset.range(2, 30)
        .map(record)
        .padded_batch(7, padding_values=(None, "<pad>", np.nan))
    )
    ids, words, rows = infer_schema(real).values()
    assert (ids.shape, ids.length, ids.pad, ids.positions) == ((28,), (1, 28), 0, True)
    assert (words.pad, words.length_of, rows.length_of) == ("<pad>", "x", "x")
    assert np.isnan(rows.pad)


@pytest.mark.parametrize(
    "values",
    [
        rng.integers(50_000, size=(COUNT, 4)),
        rng.integers(3, size=(COUNT, 30)),
        rng.random((COUNT, 30)) * (rng.random((COUNT, 30)) < 0.1),
        np.stack([rng.random(COUNT), rng.random(COUNT) + 5, rng.integers(2, size=COUNT)], 1),
        np.stack([rng.random(COUNT), rng.integers(2, size=COUNT)], 1),
        rng.random((COUNT, 4)) + [0, 1, 2, 3],  # noqa: RUF005
    ],
)
def test_chance_is_not_taken_for_padding_or_boxes(values):
    field = infer_schema(values)["x"]
    assert (field.pad, field.boxes) == (None, False)


def test_flat_lists_of_boxes_and_skewed_lengths_are_found():
    counts = rng.geometric(0.3, COUNT)
    boxes = np.sort(rng.integers(640, size=(counts.sum(), 2, 2)), 1).ravel()
    mock = Like({"boxes": tf.RaggedTensor.from_row_lengths(boxes, 4 * counts)}).records(0, 4000)
    rows = mock["boxes"].flat_values.numpy().reshape(-1, 4)
    assert (rows[:, :2] < rows[:, 2:]).all()
    assert len(rows) / 4000 == pytest.approx(counts.mean(), 0.05)


def test_images_vary_in_size_unless_a_twin_or_a_list_must_agree():
    sizes = rng.integers([4, 9], [8, 12], (60, 2))
    images = texts(tf.io.encode_png(np.zeros([*size, 1], "uint8")).numpy() for size in sizes)
    assert infer_schema({"image": images})["image"].image_shape == ((4, 7), (9, 11), 1)
    twins = infer_schema({"image": images, "mask": images})
    assert twins["image"] == twins["mask"]
    assert all(isinstance(side, int) for side in twins["mask"].image_shape)
    listed = infer_schema({"image": images, "size": sizes})
    assert listed["size"].choices == (listed["image"].image_shape[:2],)


def test_serialized_strings_parse_and_their_text_is_not_copied():
    tensors = ([f"SECRET{n}-{i}" for i in range(n % 5 + 1)] for n in range(50))
    source = Like(texts(tf.io.serialize_tensor(tensor).numpy() for tensor in tensors))
    assert source.schema["x"] == Field(
        "bytes",
        holds="string",
        tensor_shape=[(1, 5)],
        nbytes=(9, 10),
        alphabet="abcdefghijklmnopqrstuvwxyz",
    )
    assert {len(tf.io.parse_tensor(value, tf.string)) for value in source[0]} == {1, 2, 3, 4, 5}


def test_quantiles_do_not_give_identifiers_away():
    identifiers = (rng.lognormal(0, 1, COUNT) * 1e12).astype("int64")
    inner = infer_schema(identifiers)["x"].quantiles[1:-1]
    assert inner and not set(inner) & set(identifiers)
