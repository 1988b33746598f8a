import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfsynth
from tfsynth import Arrays, Mixture
from tfsynth.sources.turns import Turns


def numbered(first, count, **options):
    return Arrays(np.arange(first, first + count), **options)


def epochs(source, count):
    each = (source.replace(epoch=epoch) for epoch in range(count))
    return np.concatenate([copy.records(0, source.size) for copy in each])


@given(
    st.lists(st.integers(0, 9), min_size=1).filter(any),
    st.integers(0, 2**64),
    st.integers(0, 2**70),
)
def test_any_run_of_turns_as_long_as_the_weights_has_each_share(weights, phase, first):
    turns, total = Turns(weights, phase), sum(weights)
    found = list(turns.at(first, np.arange(total)))
    assert sorted(np.concatenate([places for _, places, _, _ in found])) == list(range(total))
    following = {
        part: start + int(own[0])
        for part, _, start, own in turns.at(first + total, np.arange(total))
    }
    for part, _, start, own in found:
        assert [start + turn for turn in own.tolist()] == list(
            range(following[part] - weights[part], following[part])
        )


def test_turns_stay_exact_where_products_pass_64_bits():
    index = 2**40 + np.arange(3000)
    (_, _, start, own), _ = Turns([10**12, 2 * 10**12], 0).at(0, index)
    assert (start + own).tolist() == [p // 3 for p in index.tolist() if p % 3 == 2]


def test_with_their_sizes_as_weights_an_epoch_has_each_record_once():
    sizes = [37, 100, 11]
    for number, size in enumerate(sizes):
        tfsynth.write(np.arange(size) + 1000 * number, f"{number}.tfrecord")
    parts = [tfsynth.Records(f"{number}.tfrecord", shuffle=True) for number in range(3)]
    source = Mixture(parts, sizes)
    first, second = epochs(source, 2).reshape(2, -1)
    expected = [1000 * number + row for number, size in enumerate(sizes) for row in range(size)]
    assert sorted(first) == sorted(second) == expected and list(first) != list(second)
    assert list(np.concatenate(list(source.dataset()))) == list(first)


def test_each_part_goes_on_in_its_own_order_across_epochs():
    parts = [numbered(0, 50), numbered(100, 7, shuffle=True).map(lambda rng, x: x + 100)]
    found = epochs(Mixture(parts, [0.7, 0.3], size=20, seed=4), 5)
    assert list(found[found < 100]) == [*range(50), *range(20)]
    assert list(found[found >= 100]) == list(epochs(parts[1], 5)[:30])


def test_a_stored_part_is_read_only_for_what_it_gives_beside_a_synthetic_one():
    asked = []

    class Counted(tfsynth.Source):
        is_stored = True

        def generate(self, rng, index):
            return index

        def fetch(self, block):
            asked.extend(block.tolist())
            return block

    class Negative(tfsynth.Source):
        def generate(self, rng, index):
            return -1 - index

    source = Mixture([Counted(size=500), Negative()], [1, 9])
    asked.clear()
    found = source.records(0, 100)
    assert source.size == 100_000 and list(found[found >= 0]) == asked == list(range(10))


def test_text_and_lists_keep_their_rows_together():
    parts = [
        Arrays({"n": ns, "word": [str(n) for n in ns], "list": [[n] * (n % 3) for n in ns]})
        for ns in ([1, 2, 3], [10, 11])
    ]
    batch = Mixture(parts, [3, 2])[0]
    assert [b"%d" % n for n in batch["n"]] == list(np.asarray(batch["word"]))
    assert batch["list"].to_list() == [[n] * (n % 3) for n in batch["n"].tolist()]


def test_another_split_has_the_parts_held_out_rows_and_never_moves():
    train = Mixture([numbered(0, 40, holdout=0.25), numbered(100, 20, holdout=0.25)], [2, 1])
    test = train.replace(split="test")
    assert (train.size, test.size, test.fresh) == (45, 15, False)
    assert len({*train.records(0, 45), *test.records(0, 15)}) == 60
    assert not Mixture([numbered(0, 40, holdout=0.25, split="test")]).fresh


def test_it_passes_the_checks_of_every_source():
    tfsynth.testing.check_source(Mixture([numbered(0, 9, shuffle=True), numbered(100, 50)], [1, 2]))


def test_parts_whose_numbers_mean_other_things_are_refused():
    def sample(feature, kinds):
        return tfsynth.Sample({feature: [1.0, 2.0], "kind": kinds})

    with pytest.raises(ValueError, match="class names"):
        Mixture([sample("a", ["cat", "dog"]), sample("a", ["dog", "fox"])])
    with pytest.raises(ValueError, match=r"has 'a' where sources\[1\] has 'b'"):
        Mixture([sample("a", ["cat", "dog"]), sample("b", ["cat", "dog"])])
