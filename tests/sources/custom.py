"""Sources as users write them."""

import tensorflow as tf

import tfsynth


class Numbered(tfsynth.Source):
    """Each record is its index, ``width`` times."""

    def __init__(self, width=1, **options):
        super().__init__(**options)
        self.width = width

    def generate(self, rng, index):
        return tf.repeat(index[:, None], self.width, 1)


class Words(tfsynth.Source):
    """Text and a ragged field, with no constructor."""

    def generate(self, rng, index):
        return rng.integers("digits", [4], high=10), rng.integers("length", high=5)

    def finish(self, block):
        digits = tf.RaggedTensor.from_tensor(*block)
        return {"digits": digits, "length": tf.strings.as_string(block[1])}


class Fetched(tfsynth.Source):
    fetch_records = 40_000

    def __init__(self, fetched, **options):
        super().__init__(**options)
        self.fetched = fetched

    def generate(self, rng, index):
        return index

    def fetch(self, index):
        self.fetched.append(len(index))
        return index / 2, index.astype(bytes).astype(object)
