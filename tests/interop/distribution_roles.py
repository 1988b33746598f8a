"""The processes of test_distribution.py: ``python -m ... ROLE RESULT_FILE [ARGUMENT]``."""

import json
import os
import pickle
import socket
import sys
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tfsynth

SIZE, BATCH, EPOCHS, LEARNING_RATE = 20 * 24 + 7, 24, 2, 0.1
DISPATCHER = "127.0.0.1:5050"
service = tf.data.experimental.service


def task(**options):
    return tfsynth.Regression(5, **{"size": SIZE, "batch_size": BATCH} | options)


def served_sources():
    # Each has a short last batch, and all but the small one have many blocks to share out.
    return {
        "tokens": tfsynth.Tokens(1000, 512, size=4003, batch_size=50),
        "small": tfsynth.Gaussian(3, size=203),
        "images": tfsynth.Images(size=3001, batch_size=64, split="test"),
    }


def endless(**options):
    return tfsynth.Tokens(1000, 512, size=None, batch_size=20, shard=(1, 3), **options)


def indices_computed(strategy):
    computed = set()

    class Watched(tfsynth.Source):
        def generate(self, rng, index):
            return index

        def fetch(self, block):
            computed.update(block.tolist())
            return block

    source = Watched(size=SIZE, batch_size=BATCH)
    assert source.element_spec  # this fetches a record, to see its type
    computed.clear()
    for _ in source.distribute(strategy):
        pass
    return sorted(computed)


def custom_loop(strategy):
    with strategy.scope():
        weights = tf.Variable(tf.zeros([5, 1]), aggregation=tf.VariableAggregation.SUM)
        batches = task().distribute(strategy)

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((x @ weights - y) ** 2) / BATCH
        weights.assign_sub(LEARNING_RATE * tape.gradient(loss, weights))

    run, seen = tf.function(lambda batch: strategy.run(step, batch)), []
    for _ in range(EPOCHS):
        for batch in batches:
            run(batch)
            seen.append(np.concatenate(strategy.experimental_local_results(batch[0])))
    return {"weights": weights.numpy(), "x": np.stack(seen), "computed": indices_computed(strategy)}


def mirrored():
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
        model = keras.Sequential([keras.Input([5]), dense])
        model.compile(keras.optimizers.SGD(LEARNING_RATE), "mse")
    steps = SIZE // BATCH
    model.fit(task(size=None).distribute(strategy), epochs=EPOCHS, steps_per_epoch=steps, verbose=0)
    return custom_loop(strategy) | {"fitted": model.get_weights()[0]}


def multi_worker(index, path):
    cluster = {"worker": ["127.0.0.1:6000", "127.0.0.1:6001"]}
    config = {"cluster": cluster, "task": {"type": "worker", "index": int(index)}}
    os.environ["TF_CONFIG"] = json.dumps(config)
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.FILE

    def own_ids(batches):
        local = (strategy.experimental_local_results(batch["id"]) for batch in batches)
        return [n for (ids,) in local for n in ids.numpy().tolist()]

    def by_file(**settings):
        dataset = tfsynth.read(path, native=True, batch_size=10, **settings).with_options(options)
        return own_ids(strategy.experimental_distribute_dataset(dataset))

    records = tfsynth.Records(path, shuffle=True, batch_size=10)
    return custom_loop(strategy) | {
        "by_file": by_file(schema={"id": "int64"}),
        "by_file_shuffled": by_file(shuffle=True, pad=True),
        "records": own_ids(records.distribute(strategy)),
    }


def service_worker(port):
    address = f"127.0.0.1:{port}"
    service.WorkerServer(service.WorkerConfig(DISPATCHER, address, int(port))).join()


def service_client(path):
    dispatcher = service.DispatchServer(service.DispatcherConfig(port=5050))

    def served(dataset, policy):
        return list(dataset.apply(service.distribute(policy, DISPATCHER)).as_numpy_iterator())

    # Without sharding each worker gives every element, which tells when both have joined.
    while len(served(tf.data.Dataset.range(1), service.ShardingPolicy.OFF)) < 2:
        time.sleep(0.5)
    sources = served_sources().items()
    result = {name: served(s.dataset(), service.ShardingPolicy.DYNAMIC) for name, s in sources}
    unending = endless().dataset().apply(service.distribute("distributed_epoch", DISPATCHER))
    result["endless"] = list(unending.take(60).as_numpy_iterator())
    for name, options in (("files", {}), ("shuffled files", {"shuffle": True})):
        dataset = tfsynth.read(path, native=True, batch_size=7, pad=3, **options)
        result[name] = served(dataset, service.ShardingPolicy.DYNAMIC)
    del dispatcher
    return result


def resume(checkpoint):
    iterator = iter(endless().dataset())
    tf.train.Checkpoint(iterator=iterator).read(checkpoint).assert_consumed()
    return [next(iterator)[0].numpy() for _ in range(40)]


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this in private_network()"
    role, result_file, *arguments = sys.argv[1:]
    Path(result_file).write_bytes(pickle.dumps(globals()[role](*arguments)))
