import pickle

import keras
import numpy as np
import pandas as pd
import pytest

import tfsynth
from tfsynth import Windows

SERIES = np.random.default_rng(0).standard_normal((40, 3)).astype(np.float32)


def everything(source):
    return source.records(0, source.size)


def shops(lengths=(20, 9, 30, 2)):
    """Interleaved series, in which `step` counts each one's rows and `sales` names both."""
    frame = pd.DataFrame(
        [
            (f"s{shop}", step, 100.0 * shop + step)
            for shop, n in enumerate(lengths)
            for step in range(n)
        ],
        columns=["shop", "step", "sales"],
    )
    frame["day"] = pd.to_datetime(frame["step"], unit="D")
    return frame.sort_values("step", kind="stable")


@pytest.mark.parametrize(("horizon", "gap", "stride"), [(1, 0, 1), (4, 2, 3)])
def test_the_windows_are_those_of_keras(horizon, gap, stride):
    def cut(data, length):
        batches = keras.utils.timeseries_dataset_from_array(
            data, None, length, stride, batch_size=99
        )
        return next(iter(batches)).numpy()

    source = Windows(SERIES, 6, horizon=horizon, gap=gap, stride=stride, targets=[2, 0])
    x, y = everything(source)
    np.testing.assert_array_equal(x, cut(SERIES[: -gap - horizon], 6))
    np.testing.assert_array_equal(y, cut(SERIES[6 + gap :, [2, 0]], horizon))
    stored = next(iter(tfsynth.read(tfsynth.write(source, "w.tfrecord"), batch_size=99)))
    np.testing.assert_array_equal(stored[0], x)
    np.testing.assert_array_equal(stored[1], y)


def test_no_window_spans_two_series_even_if_they_are_interleaved():
    frame = shops()
    source = Windows(frame, 4, horizon=2, by="shop", targets="sales", shuffle=True)
    assert (source.input_names, source.target_names) == (["step", "sales"], ["sales"])
    x, y = everything(source)
    starts = [100 * shop + step for shop, n in enumerate((20, 9, 30)) for step in range(n - 5)]
    assert sorted(x[:, 0, 1]) == starts != list(x[:, 0, 1])
    np.testing.assert_array_equal(np.hstack([x[..., 1], y[..., 0]]), x[:, :1, 1] + np.arange(6))
    rows = [row for _, row in source.origins(0, source.size)]
    np.testing.assert_array_equal(frame["sales"].to_numpy()[rows], x[:, 0, 1])
    np.testing.assert_array_equal(everything(pickle.loads(pickle.dumps(source)))[0], x)


def test_the_holdout_is_the_end_of_each_series():
    train = Windows(
        shops((20, 40)),
        4,
        horizon=2,
        gap=1,
        by="shop",
        inputs="sales",
        targets="sales",
        holdout=0.25,
    )
    _, y = everything(train)
    assert list(y[:, -1, 0]) == [*range(6, 15), *range(106, 130)]
    _, y = everything(train.replace(split="test"))
    assert list(y[:, 0, 0]) == [*range(15, 19), *range(130, 139)]


def test_chance_is_the_error_of_repeating_the_last_value():
    source = Windows(SERIES, 5, horizon=3, gap=1, targets=[1], holdout=0.3, split="test")
    x, y = everything(source)
    assert source.baseline.chance == pytest.approx(np.mean((y - x[:, -1:, 1:2]) ** 2), rel=1e-5)
    assert Windows(SERIES, 5, inputs=[0], targets=[1]).baseline is None
    view = source.select([0, 2])
    assert view.baseline.chance == pytest.approx(np.mean((y - x[:, -1:, 1:2])[[0, 2]] ** 2))


def test_rows_that_a_source_has_mixed_are_refused():
    shuffled, held_out = tfsynth.Arrays(SERIES, shuffle=True), tfsynth.Arrays(SERIES, holdout=0.2)
    for data in (shuffled, shuffled.select(slice(20)).dataset(), held_out):
        with pytest.raises(ValueError, match="order of time"):
            Windows(data, 3)


def test_parts_keep_each_series_whole():
    source = Windows(shops([8] * 6), 3, by="shop")
    for train, test in source.folds(3, by="shop"):
        ours, theirs = (set(everything(side)[0][:, 0, 1] // 100) for side in (train, test))
        assert (len(ours), len(theirs), ours & theirs) == (4, 2, set())
    for by in (None, "step"):
        with pytest.raises(ValueError, match="Windows overlap"):
            source.partition({"train": 1, "test": 1}, by=by)


@pytest.mark.parametrize("file", ["shops.csv", tfsynth.Workbook("shops.xlsx")])
def test_a_file_gives_the_windows_of_its_frame(file):
    shops().to_csv("shops.csv")
    shops().to_excel("shops.xlsx", index=False)
    from_file, from_frame = (Windows(data, 3, by="shop") for data in (file, shops()))
    np.testing.assert_array_equal(everything(from_file)[0], everything(from_frame)[0])


def test_it_passes_the_checks_of_every_source():
    tfsynth.testing.check_source(Windows(SERIES, 4, shuffle=True))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (SERIES, {"horizon": 37}, "takes 41 rows, but the longest series has 40"),
        (SERIES, {"holdout": 0.95}, "leaves no window for split='train'"),
        (SERIES, {"split": "test"}, "Pass the same holdout"),
        (shops()[::-1], {"by": "shop"}, "'day' goes back in time at row"),
        (shops().sort_index().astype({"day": str}), {}, "at row 20. Sort the rows by it, pass by="),
        (SERIES[:, :, None], {}, r"\[time, channels\]"),
        (shops(), {"targets": "sale"}, "Did you mean 'sales'"),
        (shops(), {"inputs": ["day"]}, "'day' has not one number a row"),
        (pd.DataFrame({"a": [1.0, 2, None, 4, 5, 6]}), {}, "Row 2 of the column 'a' is empty"),
        (pd.DataFrame({"a": pd.array([1, None, 3, 4, 5])}), {}, "Row 1 of the column 'a' is empty"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        Windows(data, 4, **options)
