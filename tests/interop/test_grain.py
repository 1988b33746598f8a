"""Grain takes ``examples()``, also in worker processes, and our ArrayRecord files."""

import numpy as np
import pytest

import tfsynth


@pytest.fixture
def grain(monkeypatch):
    monkeypatch.setenv("ENABLE_PYGRAIN_PROMETHEUS_TELEMETRY", "false")
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()  # Its workers read absl's flags, which only absl.app parses.
    return grain


def test_worker_processes_give_each_record_of_a_view_once_and_resume(grain):
    ids = np.arange(120)
    files = tfsynth.write({"id": ids, "pair": np.stack([ids, -ids], 1)}, "a.tfrecord", shards=3)
    examples = tfsynth.Records(files).filter(lambda record: record["id"] % 3 == 0).examples()
    sampler = grain.samplers.IndexSampler(len(examples), shuffle=True, num_epochs=1, seed=0)
    loader = grain.DataLoader(
        data_source=examples,
        sampler=sampler,
        operations=[grain.transforms.Batch(4)],
        worker_count=2,
    )
    batches = iter(loader)
    first, state = next(batches), batches.get_state()
    rest = [(batch["id"].tolist(), batch["pair"][:, 1].tolist()) for batch in batches]
    assert sorted([*first["id"], *(id for own, _ in rest for id in own)]) == ids[::3].tolist()
    assert all(own == [-value for value in negated] for own, negated in rest)
    again = iter(loader)
    again.set_state(state)
    assert [batch["id"].tolist() for batch in again] == [own for own, _ in rest]


def test_a_map_dataset_of_a_synthetic_source_has_its_records(grain):
    source = tfsynth.Gaussian(3, 2, size=8)
    x, y = grain.MapDataset.source(source.examples()).batch(8)[0]
    tfsynth.testing.assert_same_records((x, y), source.records(0, 8))


def test_grain_reads_the_array_record_files_that_we_write(grain):
    files = tfsynth.write({"id": np.arange(300)}, "a.array_record", shards=3)
    records = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(files.paths))
    found = files.parse(list(records.shuffle(seed=1)))["id"].numpy().tolist()
    assert sorted(found) == list(range(300)) != found
