"""Token sequences whose entropy is known."""

import math
from typing import Any, Unpack

import numpy as np
import tensorflow as tf

from tfsynth import arguments
from tfsynth.random import Random
from tfsynth.sources.baseline import Baseline
from tfsynth.sources.construction import dataset_function
from tfsynth.sources.options import Options
from tfsynth.sources.source import Batch, Source

_MOST_TOKENS = 2**24


class Tokens(Source, self_contained=True):
    """Next-token prediction on a Markov chain: `(ids, next ids)`, each int32 `[seq_length]`.

    All tokens are equally common, and the best loss is `ln(branching)`.

    Args:
        vocab_size: The number of tokens.
        seq_length: Tokens in a record.
        branching: How many equally likely successors each token has.
        task_seed: Picks the successors.
        **options: The options of every `Source`.

    Example:
        >>> source = Tokens(100, 16, branching=4)
        >>> ids, following = source[0]
        >>> bool(following[0, 0] == ids[0, 1] and ids[0, 1] in source.successors(ids[0, 0]))
        True
    """

    def __init__(
        self,
        vocab_size: int,
        seq_length: int = 128,
        *,
        branching: int = 8,
        task_seed: int = 0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(**options)
        self.vocab_size = arguments.integer(1, _MOST_TOKENS, vocab_size=vocab_size)
        self.seq_length = arguments.positive(seq_length=seq_length)
        self.branching = arguments.positive(branching=branching)
        self.task_seed = arguments.integer(0, task_seed=task_seed)
        if self.branching > self.vocab_size:
            raise ValueError(
                f"branching={self.branching:,} needs as many tokens; use a bigger vocab_size, or a "
                f"branching of at most {self.vocab_size:,}."
            )
        self.check_record_bytes(8 * self.seq_length, "a smaller seq_length")
        # The tokens stand in a ring, in a random order. From each place the chain jumps to
        # another, and then goes fewer than `branching` places further.
        with tf.init_scope(), tf.device("/CPU:0"):
            task = Random.for_task(self.task_seed)
            self._ring, self._jumps = (
                np.argsort(task.words(name, [self.vocab_size]), kind="stable").astype(np.int32)
                for name in ("ring", "jumps")
            )

    def generate(self, rng: Random, index: tf.Tensor) -> Batch:
        jumps = tf.constant(self._jumps)

        def step(place: tf.Tensor, further: tf.Tensor) -> tf.Tensor:
            place = tf.gather(jumps, place) + further
            return tf.where(place < self.vocab_size, place, place - self.vocab_size)

        first = rng.integers("first", high=self.vocab_size, dtype=tf.int32)
        further = rng.integers("further", [self.seq_length], high=self.branching, dtype=tf.int32)
        later = tf.transpose(tf.scan(step, tf.transpose(further), first, parallel_iterations=1))
        ids = tf.gather(self._ring, tf.concat([first[:, None], later], axis=1))
        return ids[:, :-1], ids[:, 1:]

    def successors(self, ids: Any) -> np.ndarray:
        """List the tokens that can follow some tokens.

        Args:
            ids: A token, or an array of tokens.

        Returns:
            An array with the shape of `ids` and a new last axis of length `branching`.

        Example:
            >>> Tokens(100, branching=4).successors([1, 2]).shape
            (2, 4)
        """
        jumps = self._jumps[np.argsort(self._ring)[ids]]
        return self._ring[np.add.outer(jumps, np.arange(self.branching)) % self.vocab_size]

    @property
    def baseline(self) -> Baseline:
        return Baseline("loss", math.log(self.vocab_size), math.log(self.branching))


tokens = dataset_function(Tokens, "tokens")
