import io
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from matplotlib import pyplot

import tfsynth
from tfsynth.channels import ErrorRates


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def panels(thing, **options):
    """The axes by title, of a figure that has been rendered."""
    figure = tfsynth.plot(thing, **options)
    figure.savefig(io.BytesIO(), format="raw", dpi=30)
    return {axes.get_title(): axes for axes in figure.axes if axes.get_label() != "<colorbar>"}


def bars(axes):
    return {round(bar.get_center()[0]): bar.get_height() for bar in axes.patches}


def test_labelled_vectors_are_the_same_scatter_from_a_source_a_dataset_and_files():
    source = tfsynth.Gaussian(4, 3, size=100)
    x, y = source.records(0, 70)
    files = tfsynth.write(source, "train.tfrecord", shards=2)
    for thing in [source, source.dataset(), files, "train.tfrecord", (x, y)]:
        drawn = panels(thing, records=70)
        for label, points in enumerate(drawn["x"].collections):
            np.testing.assert_array_equal(points.get_offsets(), x[y == label, :2])
        assert bars(drawn["y"]) == dict(enumerate(np.bincount(y)))
    assert source.epoch == 0


def test_images_are_shown_with_their_labels_also_when_encoded():
    x, y = tfsynth.Images((8, 12, 3), size=5)[0]
    encoded = tf.stack([tf.io.encode_png(image) for image in x])
    for batch in [(x, y), {"x": encoded, "label": y}]:
        axes = panels([batch])["x"]
        np.testing.assert_allclose([image.get_array() for image in axes.images], x / 255)
        assert [text.get_text() for text in axes.texts] == list(map(str, y))


def test_each_kind_of_field_gets_its_panel():
    steps = np.arange(18).reshape(3, 3, 2)
    batch = {
        "ids": tf.ragged.constant([[1, 2], [], [3, 4]]),
        "optional": tf.ragged.constant([[7], [], [7]]),
        "nested": tf.ragged.constant([[[1], [2, 3]], [], [[4]]]),
        "steps": steps,
        "bits": np.eye(3, dtype=bool),
        "score": tf.constant([0.5, np.nan, np.inf], tf.bfloat16),
        "huge": np.array([0, 2**64 - 1, 5], np.uint64),
        r"$\bad{$": np.array([rb"$\worse{$", b"\xff\xd8\xff broken", rb"$\worse{$"], object),
    }
    drawn = panels([batch])
    assert bars(drawn["ids"]) == {0: 1, 2: 2} and bars(drawn["optional"]) == {7: 2}
    assert bars(drawn["nested"]) == {0: 1, 1: 1, 3: 1}
    np.testing.assert_array_equal(drawn["steps"].images[0].get_array(), steps[0].T)
    np.testing.assert_array_equal(drawn["bits"].images[0].get_array(), np.eye(3))
    assert drawn["score"].get_xlabel() == "value (2 not finite)"
    assert sum(bar.get_height() for bar in drawn["huge"].patches) == 3
    assert [bar.get_width() for bar in drawn[r"\$\bad{\$"].patches] == [2, 1]


def test_endless_data_and_many_fields_are_cut_short():
    fields = tf.data.Dataset.from_tensors({f"f{number}": [1] * 7 for number in range(13)})
    figure = tfsynth.plot(fields.repeat(), records=20)
    assert figure.get_suptitle() == "The first 12 of 13 fields"
    assert [bars(axes) for axes in figure.axes] == [{1: 20}] * 12


def test_a_training_result_shows_its_loss_and_confusion():
    result = tfsynth.train_softmax(([[0.0], [1], [2], [3], [4]], [0, 0, 1, 0, 1]))
    loss, confusion = panels(result).values()
    assert list(loss.lines[0].get_ydata()) == result.history["loss"]
    assert [int(text.get_text()) for text in confusion.texts] == list(result.confusion.flat)


def test_error_rates_are_curves_and_no_errors_is_an_upper_bound():
    rates = ErrorRates(np.array([4.0, 0.0, 8.0]), np.array([10, 100, 0]), blocks=1000)
    (axes,) = panels({"ours": rates}).values()
    curve, bound = (line.get_xydata().tolist() for line in axes.lines)
    assert curve == [[0, 0.1], [4, 0.01]] and bound == [[8, rates.high[2]]]
    assert axes.get_yscale() == "log" and axes.get_legend().texts[0].get_text() == "ours"
    assert panels(rates)[""].get_legend() is None


def test_what_cannot_be_drawn_is_named(monkeypatch):
    with pytest.raises(TypeError, match="Cannot plot a int"):
        tfsynth.plot(3)
    with pytest.raises(ValueError, match="batch it"):
        tfsynth.plot(tf.data.Dataset.range(5))
    with pytest.raises(FileNotFoundError, match="absent"):
        tfsynth.plot("absent.tfrecord")
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ModuleNotFoundError, match=r"tfsynth\[plot\]"):
        tfsynth.plot(3)


def test_complex_values_are_a_constellation_coloured_by_class():
    classes = np.arange(100) % 4
    symbols = np.exp(0.5j * np.pi * classes).astype("complex64")
    drawn = panels((symbols, classes))["x"]
    points = [each.get_offsets()[0] for each in drawn.collections]
    np.testing.assert_allclose(points, [[1, 0], [0, 1], [-1, 0], [0, -1]], atol=1e-6)
    (unlabelled,) = panels({"z": symbols.reshape(10, 10)})["z"].collections
    assert len(unlabelled.get_offsets()) == 100


def test_a_thinned_constellation_shows_every_place_of_the_records():
    (drawn,) = panels({"z": np.tile([1, 1j], (500, 40))})["z"].collections
    assert len(drawn.get_offsets()) < 500 * 80
    assert np.unique(drawn.get_offsets(), axis=0).tolist() == [[0, 1], [1, 0]]


def test_up_to_64_classes_in_the_plane_are_named_at_their_points():
    classes = np.arange(640) % 64
    qam = np.stack(divmod(classes, 8), axis=1) * 2.0 - 7
    for y in (classes, np.eye(64)[classes]):
        drawn = panels((qam, y))["x"]
        assert (len(drawn.collections), drawn.texts[9].get_text()) == (64, "9")
        assert tuple(drawn.texts[9].xy) == (-5, -5)


def test_bit_error_rates_are_named_and_a_model_without_a_level_is_a_line():
    curve = ErrorRates(np.array([0.0, 2.0]), np.array([40, 4]), 100, bits=400)
    as_it_is = ErrorRates(np.array([np.nan]), np.array([8]), 100, bits=400)
    (axes,) = panels({"swept": curve, "as it is": as_it_is}).values()
    assert (axes.get_ylabel(), axes.lines[-1].get_ydata()) == ("bit error rate", [0.02, 0.02])


def history_of(loss, epochs=(0, 1), /, **scores):
    history, model = keras.callbacks.History(), keras.Sequential([keras.Input((1,))])
    model.compile(loss=loss)
    history.set_model(model)
    history.epoch, history.history = list(epochs), scores
    return history


def lines(axes):
    return {line.get_label(): list(line.get_ydata()) for line in axes.lines}


def test_a_history_has_a_panel_for_each_metric_and_the_baseline_where_it_applies():
    source = tfsynth.OneHot(4, size=8)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4, "softmax")])
    model.compile("sgd", "categorical_crossentropy", metrics=["accuracy"], run_eagerly=True)
    history = model.fit(*source[0], validation_data=source[0], epochs=3, initial_epoch=1, verbose=0)
    drawn, scores = panels(history, baseline=source), history.history
    assert lines(drawn["loss"]) == {"training": scores["loss"], "validation": scores["val_loss"]}
    assert list(drawn["loss"].lines[0].get_xdata()) == [2, 3]
    accuracy = lines(drawn["accuracy"])
    assert (accuracy["chance"], accuracy["best"]) == ([0.25, 0.25], [1, 1])


def test_a_loss_gets_the_baseline_only_if_it_is_the_baseline_s_metric():
    baseline = tfsynth.Regression(1, noise=0.5).baseline
    drawn = panels(history_of(keras.losses.MeanSquaredError(), loss=[2, 1]), baseline=baseline)
    assert lines(drawn["loss"])["best"] == [0.25, 0.25]
    with pytest.raises(ValueError, match="metric is 'mse'"):
        tfsynth.plot(history_of("mae", loss=[2, 1]), baseline=baseline)


def test_rare_validation_is_not_drawn_at_guessed_epochs():
    figure = tfsynth.plot(history_of("mse", range(5), loss=[5, 4, 3, 2, 1], val_loss=[4, 2]))
    assert [axes.get_xlabel() for axes in figure.axes] == ["epoch", "validation run"]


def test_given_axes_get_the_first_panels():
    figure, (left, middle, right) = pyplot.subplots(1, 3)
    data = {"a": np.arange(3), "b": np.arange(3)}
    assert tfsynth.plot(data, ax=left) is tfsynth.plot(data, ax=[middle, right]) is figure
    assert [axes.get_title() for axes in figure.axes] == ["a", "a", "b"]
    assert pyplot.get_fignums() == [figure.number]
    with pytest.raises(TypeError, match="Matplotlib axes"):
        tfsynth.plot(data, ax=figure)


def test_a_series_is_lines_and_one_feature_is_drawn_against_its_target():
    x = np.random.default_rng(0).normal(size=(4, 6, 2))
    assert lines(panels({"x": x})["x"]) == {"0": list(x[0, :, 0]), "1": list(x[0, :, 1])}
    assert list(lines(panels({"x": x[..., :1]})["x"]).values()) == x[:3, :, 0].tolist()
    (points,) = panels((x[:, 0, :1], x[:, 0, 1]))["y against x"].collections
    np.testing.assert_array_equal(points.get_offsets(), x[:, 0])


def test_a_theory_curve_spans_the_measured_levels_and_does_not_flatten_them():
    rates = ErrorRates(np.array([0.0, 8.0]), np.array([100, 10]), blocks=1000)
    (axes,) = panels(rates, theory=lambda ebno_db: 10 ** -(1 + 4 * ebno_db)).values()
    np.testing.assert_allclose(axes.lines[-1].get_xydata()[[0, -1]], [[0, 0.1], [8, 1e-33]])
    assert [text.get_text() for text in axes.get_legend().texts] == ["measured", "theory"]
    assert axes.get_ylim()[0] > 1e-4
