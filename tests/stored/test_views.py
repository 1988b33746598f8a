import collections
import json
import pickle
import tracemalloc

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import tfsynth
from tests.stored.stores import COUNT, FRAME, STORES, ids_of
from tfsynth import Arrays, Concat, Records, Sample
from tfsynth.testing import assert_same_records

KINDS = FRAME.kind.tolist()


def balanced(ids):
    """What ``balance`` gives without shuffling."""
    classes = [[id for id in ids if KINDS[id] == kind] for kind in sorted({KINDS[i] for i in ids})]
    turns = (divmod(at, len(classes)) for at in range(len(ids)))
    return [classes[kind][turn % len(classes[kind])] for turn, kind in turns]


def stepped(draw, source, ids):
    """A view of the source, and the ids that plain lists say it has."""
    count = len(ids)
    step = draw(
        st.sampled_from(["slice", "numbers", "mask", "filter", "balance", "concat", "fold"])
    )
    if step == "slice":
        rows = draw(st.slices(count).filter(lambda rows: ids[rows]))
        return source.select(rows), ids[rows]
    if step == "numbers":
        rows = draw(st.lists(st.integers(-count, count - 1), min_size=1, max_size=40))
        return source.select(rows), [ids[row] for row in rows]
    if step in ("mask", "filter"):
        rest = draw(st.sampled_from(ids)) % 3
        kept = [id for id in ids if id % 3 == rest]
        if step == "mask":
            return source.select(np.array(ids) % 3 == rest), kept
        return source.filter(lambda x, y: x["id"] % 3 == rest), kept
    if step == "balance":
        return source.balance().select(slice(None)), balanced(ids)
    if step == "concat":
        return Concat([source.select(slice(None, None, -2)), source]), ids[::-2] + ids
    if len(set(ids)) < count or count < 2:
        with pytest.raises(ValueError, match=r"more than once|2 folds need"):
            source.folds(2)
        return source, ids
    train, test = source.folds(2, seed=draw(st.integers(0, 9)))[0]
    aside = set(ids_of(test))
    return train, [id for id in ids if id not in aside]


@pytest.mark.parametrize("store", STORES)
def test_a_chain_of_views_has_the_rows_that_lists_have(store):
    whole = STORES[store]()
    places = whole.origins(0, COUNT)

    @settings(max_examples=6, deadline=None, derandomize=True, database=None)
    @given(st.data())
    def check(data):
        source, ids = whole, list(range(COUNT))
        for _ in range(3):
            source, ids = stepped(data.draw, source, ids)
        assert ids_of(source) == ids
        assert source.origins(0, len(ids)) == [places[id] for id in ids]

    check()


@pytest.mark.parametrize("store", STORES)
def test_a_view_pickles_resumes_and_goes_to_a_sink(store):
    view = STORES[store](shuffle=True, batch_size=4).filter(lambda x, y: y != 1)
    ids = ids_of(view)
    assert sorted(ids) == FRAME.query("kind != 1").id.tolist() != ids
    assert ids_of(pickle.loads(pickle.dumps(view))) == ids
    rest = view.replace(skip=7, batch_size=5).dataset()
    assert [id for x, _ in rest.as_numpy_iterator() for id in x["id"]] == ids[7:]
    assert ids_of(Records(tfsynth.write(view, "view.tfrecord", shards=2))) == ids


@pytest.mark.parametrize(
    "make",
    [
        lambda: STORES["arrays"](shuffle=True, holdout=0.2).select(slice(5, None)),
        lambda: STORES["records"](shuffle=True).balance(),
        lambda: STORES["concat"](shuffle=True),
    ],
    ids=["slice", "balance", "concat"],
)
def test_views_keep_the_contracts_of_a_source(make):
    tfsynth.testing.check_source(make())


def test_a_view_trains():
    x = np.linspace(-1, 1, 200, dtype=np.float32)[:, None]
    view = Arrays((x, x[:, 0] > 0.8), shuffle=True, batch_size=20).balance()
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(2, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(1.0), keras.losses.SparseCategoricalCrossentropy(True))
    tfsynth.fit(model, view, epochs=2, verbose=0)
    assert view.epoch == 2 and np.argmax(model(x[[0, -1]]), axis=1).tolist() == [0, 1]


def test_a_view_keeps_the_options_and_info_but_not_the_size_or_position():
    parent = STORES["records"](shuffle=True, seed=4, batch_size=3, size=9, epoch=2, skip=1)
    view = parent.select(slice(20))
    assert (view.size, view.position) == (20, {"epoch": 0, "skip": 0})
    assert (view.shuffle, view.seed, view.batch_size) == (True, 4, 3)
    assert view.info == parent.info and view.paths == parent.paths and view.store is parent.store
    assert view.replace(label="user", shuffle=False)[0][1].tolist() == FRAME.user[:3].tolist()
    for change in ({"split": "test"}, {"holdout": 0.5}, {"task_seed": 1}, {"path": "other"}):
        with pytest.raises(ValueError, match="rows of a view are fixed"):
            view.replace(**change)


@pytest.mark.parametrize("make", [lambda s: s.select(slice(9, 2, -2)), lambda s: s.balance()])
def test_a_view_of_files_has_a_recipe(make):
    view = make(STORES["records"](shuffle=True))
    assert ids_of(tfsynth.from_config(json.loads(json.dumps(view.get_config())))) == ids_of(view)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda s: s.select([]), ValueError, "no rows"),
        (lambda s: s.select(slice(5, 5)), ValueError, "no rows"),
        (lambda s: s.select([COUNT]), IndexError, "no row 60"),
        (lambda s: s.select([True]), ValueError, "mask has 1 values"),
        (lambda s: s.select([0.5]), TypeError, "must be a slice"),
        (lambda s: s.select(3), TypeError, "must be a slice"),
        (lambda s: s.filter(lambda x, y: y > 9), ValueError, "keeps no rows"),
        (lambda s: s.filter(lambda x, y: y), ValueError, "one bool for each"),
        (lambda s: s.filter(lambda x, y: True), ValueError, "one bool for each"),
        (lambda s: s.filter(lambda x, y: y[:, None] > 0), ValueError, r"shape \(60, 1\)"),
        (lambda s: s.balance("usr"), ValueError, "Did you mean 'user'"),
    ],
)
def test_a_bad_view_is_an_error_at_the_call(make, error, message):
    with pytest.raises(error, match=message):
        make(STORES["arrays"]())


def test_a_filter_keeps_the_rows_that_pandas_keeps():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=40_000), "word": rng.choice(["x", "é"], 40_000)})
    frame.loc[::9, "a"] = np.nan
    view = Arrays(frame).filter(lambda row: (row["a"] > 1) & (row["word"] == "é".encode()))
    expected = frame.query("a > 1 and word == 'é'")
    assert [number for _, number in view.origins(0, view.size)] == expected.index.tolist()
    assert view.records(0, view.size)["a"].tolist() == expected.a.tolist()


@pytest.mark.parametrize("shuffle", [False, True])
def test_balance_uses_up_a_class_before_it_repeats_a_row_also_across_epochs(shuffle):
    view, seen = STORES["arrays"](shuffle=shuffle).select(slice(59)).balance(), []
    for epoch in range(5):
        view.epoch = epoch
        seen += (ids := ids_of(view))
        assert sorted(np.bincount(FRAME.kind[ids])) == [19, 20, 20]
    for kind, rows in FRAME[:59].groupby("kind").id:
        own = [id for id in seen if KINDS[id] == kind]
        for start in range(0, len(own) - len(rows), len(rows)):
            assert sorted(own[start : start + len(rows)]) == rows.tolist()
    assert (seen[:59] != balanced(range(59))) == shuffle


@pytest.mark.parametrize(
    "use", [lambda v: v.filter(lambda x, y: x >= 0), lambda v: v.balance(), lambda v: Concat([v])]
)
def test_the_rows_that_a_balanced_view_gives_later_are_not_lost(use):
    with pytest.raises(ValueError, match="4 of its 11 rows only in later epochs"):
        use(Arrays((np.arange(11), np.arange(11) == 0)).balance())
    assert use(Arrays((np.arange(11), np.arange(11) % 2)).balance()).rows == 11


def test_balance_takes_one_hot_labels_and_text_but_no_fractions():
    words = ["a"] * 5 + ["b"]
    table = {"x": np.arange(6) / 4, "word": words}
    assert Sample(table, one_hot=True).balance()[0][1].sum(axis=0).tolist() == [3, 3]
    assert Arrays((table["x"], np.eye(2)[[0] * 5 + [1]])).balance()[0][1].sum(0).tolist() == [3, 3]
    found = Arrays(table).balance("word")[0]["word"]
    assert collections.Counter(found) == {b"a": 3, b"b": 3}
    with pytest.raises(ValueError, match=r"fractions such as 0\.25"):
        Arrays(table).balance("x")
    with pytest.raises(ValueError, match="no label"):
        Arrays(table).balance()


def test_origins_name_the_file_and_the_record_in_it():
    source = STORES["records"](shuffle=True, holdout=0.25, epoch=3)
    for id, (path, number) in zip(ids_of(source), source.origins(0, source.size), strict=True):
        assert (path, number) == (source.paths[id // 20], id % 20)


def test_origins_of_a_table_count_its_dropped_rows():
    for name, values in (("a", "1,0\n,0\n3,1"), ("b", ",1\n5,0")):
        with open(f"{name}.csv", "w") as file:
            file.write(f"x,y\n{values}\n")
    found = Sample("*.csv", missing="drop", shuffle=False).origins(0, 3)
    assert [(path[-5:], row) for path, row in found] == [("a.csv", 0), ("a.csv", 2), ("b.csv", 1)]


def test_a_sink_gets_the_nulls_sparse_fields_and_payloads_of_a_view():
    frame = pd.DataFrame({"n": pd.array([2**60 + 1, None, 3], "Int64"), "t": ["a", "", None]})
    files = tfsynth.write(Arrays(frame).select([2, 1, 0]), "nulls.tfrecord")
    assert list(tfsynth.payloads(files)) == list(
        tfsynth.payloads(tfsynth.write(frame[::-1], "plain.tfrecord"))
    )
    assert tfsynth.to_table(Records(files).select([1, 0])).to_pydict() == {
        "n": [None, 3],
        "t": ["", None],
    }
    both = Concat([Records(files).select([1]), Records("plain.tfrecord")])
    copied = list(tfsynth.payloads(tfsynth.write(both, "both.tfrecord")))
    assert copied == [list(tfsynth.payloads(files))[row] for row in (1, 0, 1, 2)]
    matrix = scipy.sparse.eye(3, 10**6, format="csr", dtype=np.float32)
    sparse = tfsynth.write(Arrays({"m": matrix}).select([2]), "sparse.tfrecord")
    assert next(iter(tfsynth.read(sparse)))["m"].indices.numpy().tolist() == [[0, 2]]


def test_a_write_does_not_resume_with_another_view_that_begins_alike():
    source = Arrays(np.arange(5000))
    first, second = (source.select(np.r_[:2000, start : start + 500]) for start in (3000, 4000))
    tfsynth.write(first, "v.tfrecord", shards=2, only=[1])
    with pytest.raises((ValueError, FileExistsError), match="another"):
        tfsynth.write(second, "v.tfrecord", shards=2, resume=True)


def test_a_view_takes_at_most_eight_bytes_a_row():
    source, mask = Arrays(np.zeros(10**6, np.int8)), np.ones(10**6, bool)
    source.select(mask)[0]
    tracemalloc.start()
    view = source.select(mask).replace(shuffle=True)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 8 * view.rows


def test_a_subclass_that_changes_the_records_has_no_views():
    class Doubled(Records):
        def fetch(self, block):
            return {"id": super().fetch(block)["id"] * 2}

    source = Doubled(tfsynth.write({"id": np.arange(3)}, "a.tfrecord"))
    assert_same_records(Records(tfsynth.write(source, "b.tfrecord"))[0], source[0])
    with pytest.raises(TypeError, match="changes the stored records"):
        source.select([0])


@pytest.mark.parametrize("test", [lambda t: t != "b", lambda t: ~np.isin(t, ["b", "c"])])
def test_a_predicate_that_compares_bytes_with_a_string_is_refused(test):
    with pytest.raises(TypeError, match="compare it with b'b'"):
        Arrays({"t": ["a", "b"]}).filter(lambda record: test(record["t"]))


def test_equal_balanced_parts_of_a_joint_are_independent():
    view = Arrays((np.arange(200), np.arange(200) % 2), shuffle=True).balance()
    (left, _), (right, _) = tfsynth.Joint((view, view), size=20)[0]
    assert len(set(left) & set(right)) < 10
