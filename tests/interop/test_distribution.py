"""Training on several devices and workers, with real processes."""

import os
import pickle
import subprocess
import sys
import textwrap
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tests.examples import ROOT
from tests.interop import distribution_roles as roles
from tests.interop.distribution_roles import BATCH, EPOCHS, LEARNING_RATE, SIZE
from tests.interop.network import private_network

STEPS = SIZE // BATCH


@pytest.fixture
def start(tmp_path):
    """``start(role, ...)`` starts a process, and gives a function that waits for its result."""
    processes = []
    settings = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}

    def start(role, *arguments):
        result, log = (tmp_path / f"{len(processes)}.{suffix}" for suffix in ("pickle", "log"))
        command = [*inside, sys.executable, "-m", roles.__name__, role, result, *arguments]
        with log.open("w") as out:
            process = subprocess.Popen(command, cwd=ROOT, env=settings, stdout=out, stderr=out)
        processes.append(process)

        def finished():
            assert process.wait(400) == 0, log.read_text()
            return pickle.loads(result.read_bytes())

        return finished

    with private_network() as inside:
        yield start
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture
def files(tmp_path):
    """Four shards of 30 records."""
    data = {"id": np.arange(120), "r": [[n] * (n % 3) for n in range(120)]}
    tfsynth.write(data, tmp_path / "a.tfrecord", shards=4)
    return tmp_path / "a.tfrecord"


def numpy_sgd(x, y):
    weights = np.zeros((5, 1))
    for inputs, targets in zip(x.reshape(-1, BATCH, 5), y.reshape(-1, BATCH, 1)):
        weights -= LEARNING_RATE * 2 * inputs.T @ (inputs @ weights - targets) / BATCH
    return weights


@pytest.fixture(scope="module")
def one_process():
    """The batches and the final weights of a run without any strategy."""
    epochs = [roles.task(epoch=epoch).records(0, STEPS * BATCH) for epoch in range(EPOCHS)]
    x, y = map(np.concatenate, zip(*epochs))
    return x.reshape(-1, BATCH, 5), numpy_sgd(x, y)


def test_two_devices_train_as_one_does(start, one_process):
    result = start("mirrored")()
    np.testing.assert_array_equal(result["x"], one_process[0])
    np.testing.assert_allclose(result["weights"], one_process[1], atol=1e-5)
    fitted = numpy_sgd(*roles.task(size=None).records(0, EPOCHS * STEPS * BATCH))
    np.testing.assert_allclose(result["fitted"], fitted, atol=1e-5)


def test_two_workers_compute_half_each_and_train_as_one_does(start, one_process, files):
    workers = [start("multi_worker", index, files) for index in "01"]
    results = [finished() for finished in workers]
    np.testing.assert_array_equal(np.hstack([result["x"] for result in results]), one_process[0])
    halves = np.arange(STEPS * BATCH).reshape(STEPS, 2, -1)
    for worker, result in enumerate(results):
        np.testing.assert_allclose(result["weights"], one_process[1], atol=1e-5)
        assert result["computed"] == halves[:, worker].ravel().tolist()
        assert result["by_file"] == [n for n in range(120) if n // 30 % 2 == worker]
        assert len({n // 30 for n in result["by_file_shuffled"]}) == 2
        order = tfsynth.Records(files, shuffle=True).records(0, 120)["id"]
        assert result["records"] == order.reshape(-1, 2, 5)[:, worker].ravel().tolist()
    assert sorted(n for result in results for n in result["by_file_shuffled"]) == list(range(120))


def counted(batches):
    return Counter(x.tobytes() + y.tobytes() for batch in batches for x, y in zip(*batch))


def test_the_data_service_gives_each_record_once(start, files):
    for port in ("5051", "5052"):
        start("service_worker", port)
    served = start("service_client", files)()
    for name in ("files", "shuffled files"):
        found = sorted(pair for b in served[name] for pair in zip(b["id"], b["r"].tolist()))
        assert found == [(n, [n] * (n % 3) + [0] * (3 - n % 3)) for n in range(120)], name
    for name, source in roles.served_sources().items():
        assert counted(served[name]) == counted([source.records(0, source.size)]), name
    unending, source = counted(served["endless"]), roles.endless()
    assert len(unending) == 60 * source.batch_size
    assert not unending - counted(source.dataset().take(1000).as_numpy_iterator())


def test_an_endless_source_resumes_from_a_checkpoint_and_from_start(start, tmp_path):
    iterator = iter(roles.endless().dataset())
    for _ in range(17):
        next(iterator)
    restored = start("resume", tf.train.Checkpoint(iterator=iterator).write(tmp_path / "iterator"))
    following = [next(iterator)[0] for _ in range(40)]
    np.testing.assert_array_equal(restored(), following)
    skipped = roles.endless(start=17).dataset().take(40)
    np.testing.assert_array_equal([ids for ids, _ in skipped], following)


def test_start_counts_global_batches_at_any_distance():
    far = 10**12
    source = roles.task(size=None, start=far)
    x, _ = next(iter(source.distribute(tf.distribute.OneDeviceStrategy("CPU:0"))))
    np.testing.assert_array_equal(x, source.records(far * BATCH, (far + 1) * BATCH)[0])


def test_two_mirrored_replicas_see_epochs_in_order_and_the_same_global_batches():
    # Logical devices can be made only before TensorFlow starts.
    script = """
        import warnings
        import tensorflow as tf

        cpu = tf.config.list_physical_devices("CPU")[0]
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, halves)
        from tests.sources.test_epochs import marked, marks, means, np, pytest, reporting_model

        warnings.filterwarnings("error", "Your input ran out of data")
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        with strategy.scope():
            model, source = reporting_model(), marked(size=320)
            for data in (source.dataset(fresh=True), source):
                loss = model.fit(data, epochs=3, verbose=0, shuffle=False).history["loss"]
                assert loss == means([0, 1, 2], stop=320), loss

        shared = marked(size=44, shard=(1, 2), fresh=False).distribute(strategy)
        steps = [np.concatenate(strategy.experimental_local_results(x)) for x, _ in shared]
        np.testing.assert_array_equal(np.squeeze(steps), marks(0).reshape(5, 8)[1::2])
        with pytest.raises(ValueError, match="use a multiple of 2"):
            marked(batch_size=7).distribute(strategy)
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
