"""What a user's subclass gets for nothing, and what it is told when it is wrong."""

import copy
import pickle

import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tests.sources.custom import Numbered
from tfsynth.testing import assert_same_records


class Doubled(Numbered):
    def __init__(self, half, **options):
        super().__init__(2 * half, size=10, **options)


def with_generate(generate, **attributes):
    return type("Mine", (tfsynth.Source,), {"generate": generate, **attributes})


def test_copies_are_made_from_the_outermost_arguments_at_the_current_epoch():
    source = Doubled(3, batch_size=4)
    source.epoch = 2
    rebuilt = tfsynth.from_config(source.get_config())
    for same in (source.replace(), pickle.loads(pickle.dumps(source)), copy.copy(source), rebuilt):
        assert repr(same) == "Doubled(half=3, batch_size=4, epoch=2)"
        assert (same.width, same.size) == (6, 10)


def test_fresh_follows_the_split_unless_it_was_given():
    assert not Numbered().replace(split="test").fresh
    assert Numbered(fresh=True).replace(split="test").fresh


def test_arguments_are_replaced_and_not_assigned():
    source = Numbered()
    for name in ("width", "batch_size"):
        with pytest.raises(AttributeError, match=rf"replace\({name}="):
            setattr(source, name, 2)
    with pytest.raises(AttributeError, match="would not know of 'weights'"):
        tfsynth.Regression(2).weights = np.zeros((2, 1))
    with pytest.raises(TypeError, match="Did you mean 'width'"):
        source.replace(widht=2)


def test_fetch_may_keep_notes_on_the_source():
    class Noting(Numbered):
        def fetch(self, block):
            self.last = len(block)
            return block

    source = Noting()
    assert len(source.records(0, 3)) == source.last == 3


class Teacher(Numbered):
    def __init__(self, task_seed=None, **options):
        super().__init__(**options)
        self.offset = np.random.default_rng(task_seed).integers(2**40)

    def generate(self, rng, index):
        return index + self.offset


@pytest.mark.parametrize("make_copy", [Teacher.replace, Teacher.get_config, pickle.dumps])
def test_a_source_whose_constructor_draws_its_task_is_not_copied(make_copy):
    make_copy(Teacher(task_seed=1))
    with pytest.raises(TypeError, match="for_task"):
        make_copy(Teacher())


def test_the_notebook_display_escapes_text_and_shows_fields_and_baseline():
    html = tfsynth.Gaussian(3, split="<b>test")._repr_html_()
    assert "<b>test" not in html and "&lt;b&gt;test" in html
    assert "float32 [32, 3]" in html and "accuracy" in html


def test_without_xla_the_records_are_the_same():
    class Uncompiled(tfsynth.Gaussian):
        compiled = False

    (x, label), (fast_x, fast_label) = next(iter(Uncompiled(8).dataset())), tfsynth.Gaussian(8)[0]
    assert_same_records(label, fast_label)
    np.testing.assert_allclose(x, fast_x, atol=1e-5)


def test_what_xla_cannot_compile_runs_with_a_warning():
    with pytest.warns(UserWarning, match=r"cannot compile Mine\.generate.*finish"):
        source = with_generate(lambda self, rng, index: tf.strings.as_string(index))(batch_size=2)
    assert source[1].tolist() == [b"2", b"3"]
    assert_same_records(next(iter(source.dataset())), source[0])


@pytest.mark.parametrize(
    "generate, error, message",
    [
        (lambda self, rng, index: None, TypeError, "must return dense tensors"),
        (lambda self, rng, index: np.zeros(index.shape), TypeError, "got ndarray"),
        (lambda self, rng, index: tf.ragged.range(index), TypeError, "ragged fields in finish"),
        (lambda self, rng, index: tf.zeros([3]), ValueError, "one row of a fixed shape"),
        (lambda self, rng, index: tf.random.normal(index.shape), ValueError, "has state"),
        (lambda self, rng, index: index + np.random.randint(9), ValueError, "np.random"),
        (lambda self, rng, index: tf.cumsum(index), ValueError, "with other rows"),
        (tfsynth.Source.generate, NotImplementedError, "needs a method generate"),
    ],
)
def test_a_wrong_generate_is_refused_at_once(generate, error, message):
    with pytest.raises(error, match=message):
        with_generate(generate)()


def test_a_constructor_must_call_the_base_which_is_no_source_itself():
    with pytest.raises(TypeError, match=r"must call super\(\).__init__"):
        with_generate(Numbered.generate, __init__=lambda self: None)()
    with pytest.raises(TypeError, match="subclass"):
        tfsynth.Source()


def test_a_constructor_may_pass_all_its_arguments_on():
    class Passing(Numbered):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)

    assert Passing(3, size=4).replace(batch_size=2)[1].tolist() == [[2] * 3, [3] * 3]
