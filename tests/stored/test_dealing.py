import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection

from tests.stored.stores import COUNT, FRAME, STORES, ids_of
from tfsynth import Arrays, Concat, Sample

RNG = np.random.default_rng(0)
CLASSES = RNG.choice(7, 503, p=[0.5, 0.3, 0.1, 0.05, 0.03, 0.01, 0.01])
GROUPS = RNG.integers(0, 41, 503)


@pytest.fixture(scope="module")
def source():
    return Arrays({"class": CLASSES, "group": GROUPS})


def rows_of(view):
    return np.array([number for _, number in view.origins(0, view.size)])


def per_class(rows):
    return np.bincount(CLASSES[rows], minlength=7)


@pytest.mark.parametrize("store", STORES)
def test_parts_share_no_row_and_only_the_training_part_moves(store):
    parts = STORES[store](shuffle=True).partition({"train": 0.7, "test": 0.3}, by="user")
    train, test = ids_of(parts["train"]), ids_of(parts["test"])
    assert sorted(train + test) == list(range(COUNT))
    assert not set(FRAME.user[train]) & set(FRAME.user[test])
    for name, part in parts.items():
        before = ids_of(part)
        part.on_epoch_end()
        assert (ids_of(part) != before) == (name == "train")


def test_parts_have_their_shares_and_the_seed_picks_them(source):
    shares = {"a": 0.7, "b": 0.2, "c": 0.1}
    first, again, other = (source.partition(shares, seed=seed) for seed in (0, 0, 1))
    assert [part.rows for part in first.values()] == [352, 101, 50]
    assert rows_of(first["c"]).tolist() == rows_of(again["c"]).tolist()
    assert rows_of(first["c"]).tolist() != rows_of(other["c"]).tolist()


def test_stratified_parts_are_as_even_as_those_of_scikit_learn(source):
    parts = source.partition({"a": 5, "b": 3, "c": 2}, stratify="class")
    for part, share in zip(parts.values(), (0.5, 0.3, 0.2)):
        assert np.abs(per_class(rows_of(part)) - share * np.bincount(CLASSES)).max() < 1
        assert abs(part.rows - share * len(CLASSES)) < 1
    splitter = model_selection.StratifiedShuffleSplit(1, test_size=0.2, random_state=0)
    theirs = next(splitter.split(CLASSES, CLASSES))[1]
    assert np.abs(per_class(rows_of(parts["c"])) - per_class(theirs)).max() <= 1


def test_stratified_folds_have_the_counts_of_scikit_learn(source):
    ours = [rows_of(test) for _, test in source.folds(3, stratify="class")]
    theirs = [test for _, test in model_selection.StratifiedKFold(3).split(CLASSES, CLASSES)]
    assert sorted(np.concatenate(ours)) == list(range(len(CLASSES)))
    assert sorted(map(len, ours)) == sorted(map(len, theirs))
    counts = [np.sort(list(map(per_class, folds)), axis=0) for folds in (ours, theirs)]
    np.testing.assert_array_equal(*counts)


def test_grouped_folds_have_the_groups_of_scikit_learn(source):
    ours = [tuple(map(rows_of, pair)) for pair in source.folds(4, by="group")]
    theirs = list(
        model_selection.GroupKFold(4, shuffle=True, random_state=0).split(GROUPS, groups=GROUPS)
    )
    for train, test in ours:
        assert not set(GROUPS[train]) & set(GROUPS[test])
        assert sorted([*train, *test]) == list(range(len(GROUPS)))
    counts = [sorted(len(set(GROUPS[test])) for _, test in folds) for folds in (ours, theirs)]
    assert counts[0] == counts[1]


def aside(keys, kind=Arrays):
    """The rows of these keys that are in the test part."""
    frame = pd.DataFrame({"x": np.arange(len(keys)), "key": keys})
    source = (
        Sample(frame, label=None, features=["x"], shuffle=False)
        if kind is Sample
        else Arrays(frame)
    )
    return rows_of(source.partition({"train": 3, "test": 1}, by="key")["test"])


@pytest.mark.parametrize("kind", [Arrays, Sample])
def test_a_key_keeps_its_side_whatever_its_type_and_the_other_keys(kind):
    keys = np.arange(2000)
    expected = aside(keys)
    assert len(expected) == pytest.approx(500, abs=60)
    for same in (keys.astype(np.uint16), keys.astype(float), keys.astype(str)):
        np.testing.assert_array_equal(aside(same, kind), expected)
    more = pd.array([*keys[::-1], None, 2**62], "Int64")
    assert sorted(more[row] for row in aside(more, kind) if row < 2000) == expected.tolist()


def test_a_time_keeps_its_side_in_any_unit():
    days = pd.date_range("2024-01-01", periods=50)
    np.testing.assert_array_equal(aside(days.as_unit("s")), aside(days.as_unit("ns")))


def test_a_sample_learns_from_the_training_part_alone():
    frame = pd.DataFrame({"x": [*range(19), None], "word": list("abcdefghijklmnopqrst"), "y": 0})
    source = Sample(frame, categorical=["word"], missing="mean", shuffle=False)
    parts = source.partition({"test": 1, "train": 3})
    for train, test in [(parts["train"], parts["test"]), parts["train"].folds(3)[1]]:
        seen = frame.iloc[rows_of(train)]
        assert train.feature_names == ["x", *(f"word={word}" for word in seen.word)]
        assert train.encoder.columns[0].means == pytest.approx([seen.x.mean()])
        assert test.encoder == train.encoder and not test[0][0][:, 1:].any()
    given = Sample(frame, encoder=source.encoder).partition({"train": 1, "test": 1})["train"]
    assert given.encoder == source.encoder
    with pytest.raises(ValueError, match="Split each Sample first"):
        Concat([source]).folds(2)


@pytest.mark.parametrize(
    ("split", "message"),
    [
        (lambda s: s.balance("class").folds(2), "more than once"),
        (lambda s: s.select([1, 2, 1]).partition({"a": 1, "b": 1}), "more than once"),
        (lambda s: Concat([s, s.replace(seed=1).select([4])]).folds(2), "more than once"),
        (lambda s: s.folds(2, by="group", stratify="class"), "cannot be combined"),
        (lambda s: s.folds(42, by="group"), "as many values of 'group', but there are 41"),
        (lambda s: s.folds(2, by="grup"), "Did you mean 'group'"),
        (lambda s: s.folds(1), "at least 2"),
        (lambda s: s.partition({"a": 1, "b": 1e-4}), "'b' gets none of the rows"),
    ],
)
def test_a_split_that_would_leak_or_be_empty_is_refused(source, split, message):
    with pytest.raises(ValueError, match=message):
        split(source)
