"""The base class of all sources."""

import dataclasses
import inspect
import operator
import reprlib
from functools import cached_property
from typing import Any, Self, TypeAlias, Unpack

import keras
import numpy as np
import tensorflow as tf

from tfsynth import arguments, rebatch
from tfsynth.display import html_table
from tfsynth.random import STREAM_VERSION, Random
from tfsynth.sources import construction
from tfsynth.sources.baseline import Baseline
from tfsynth.sources.batching import Batching
from tfsynth.sources.dataset import Pipeline
from tfsynth.sources.kernel import Kernel
from tfsynth.sources.options import DEFAULTS, IGNORED, Options, checked, checked_epoch
from tfsynth.sources.sequence import BatchCache, Epochs
from tfsynth.threads import usable_cores

# Tensors or arrays, alone or in tuples and dicts, whose first axis counts records.
Batch: TypeAlias = Any

_MOST_THREADS = 8
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 120


class Source(keras.utils.Sequence):
    """Records that are a pure function of their index, as a Keras Sequence.

    A subclass passes its ``**options`` on to this class and writes ``generate``. The options are:

    - ``size``: records per epoch, or None for one endless epoch.
    - ``batch_size``, ``drop_remainder``: as in ``tf.data``.
    - ``seed``: picks the records, but not a task's hidden parameters.
    - ``split``: any name; another split is an independent draw from the same task.
    - ``fresh``: whether each pass is the next epoch; by default only for the split ``"train"``.
    - ``epoch``: the first epoch.
    - ``shard``: ``(index, count)``, for batches ``index``, ``index + count`` and so on.
    - ``start``: batches to skip, with ``size=None``.

    >>> class Parity(Source):
    ...     def __init__(self, width=8, **options):
    ...         super().__init__(**options)
    ...         self.width = width
    ...
    ...     def generate(self, rng, index):
    ...         bits = rng.integers("bits", [self.width], high=2)
    ...         return tf.cast(bits, tf.float32), tf.reduce_sum(bits, axis=1) % 2
    >>> x, y = Parity(4, batch_size=5)[0]
    >>> x.shape, y.shape
    ((5, 4), (5,))
    """

    size: int | None
    batch_size: int
    drop_remainder: bool
    seed: int
    split: str
    fresh: bool
    shard: tuple[int, int] | None
    start: int

    #: Whether XLA compiles ``generate``.
    compiled = True
    #: The fewest records that a Dataset or a Sequence passes to ``fetch`` at once.
    fetch_records = 1
    #: A batch of one record as ``fetch`` gives it. Without it, record 0 is fetched for its types.
    fetch_example: Batch = None

    def __init_subclass__(cls, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        if "__init__" in vars(cls) or cls.__init__ is Source.__init__:
            inherited = super(cls, cls).__init__  # type: ignore[misc]
            cls.__init__ = construction.recording(cls.__init__, inherited, Source._constructed)  # type: ignore[method-assign]
        construction.defined_classes[construction.recipe_name(cls)] = cls

    def __init__(self, **options: Unpack[Options]) -> None:
        if type(self) is Source:
            raise TypeError("Source has no records; subclass it and write generate(rng, index).")
        super().__init__()
        construction.check_keywords(type(self), options)
        self._passed, self._options = set(options), checked(options)
        for name in DEFAULTS.keys() - {"epoch"}:
            setattr(self, name, self._options[name])
        if self.fresh is None:
            self.fresh = self.split == "train"
        shard, shards = self.shard or (0, 1)
        self._batching = Batching(
            self.size, self.batch_size, self.drop_remainder, shard, shards, self.start
        )
        self._count = self._batching.count
        self._check_batches(self._batching)
        self.epoch = self._options["epoch"]

    # What a subclass writes.

    def generate(self, rng: Random, index: tf.Tensor) -> Batch:
        """The records at ``index``, an int64 vector of static length, as dense tensors.

        This is traced, without AutoGraph, and compiled. Row ``i`` of the result may depend on
        ``index[i]`` and on row ``i`` of the draws from ``rng``, but on no other row.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method generate(rng, index).")

    def finish(self, block: Batch) -> Batch:
        """Turn what ``generate`` gave into records, with operations that XLA cannot compile.

        This is for text, ragged fields and encoded images. It is traced for any number of rows.
        """
        return block

    def fetch(self, block: Batch) -> Batch:
        """Turn the NumPy arrays from the steps before, such as row numbers, into arrays of records.

        This is plain Python, and may be called from several threads at once.
        """
        return block

    @property
    def finishes(self) -> bool:
        """Whether ``finish`` has work to do; by default, if a subclass has written it."""
        return type(self).finish is not Source.finish

    @property
    def fetches(self) -> bool:
        """Whether ``fetch`` is called; by default, if a subclass has written it."""
        return type(self).fetch is not Source.fetch

    @property
    def baseline(self) -> Baseline | None:
        """The scores by chance and at best, or None if there is nothing to learn."""
        return None

    def own_arguments(self) -> dict[str, Any]:
        """What ``replace``, ``repr`` and pickle take for the arguments that are not options."""
        return {k: v for k, v in self._given.items() if k not in DEFAULTS and k not in IGNORED}

    def recipe_arguments(self) -> dict[str, Any]:
        """``own_arguments`` for a recipe. Override it, and ``from_recipe``, for other objects."""
        return self.own_arguments()

    @classmethod
    def from_recipe(cls, /, **arguments: Any) -> Self:
        """The source for a recipe's arguments and options."""
        return cls(**arguments)

    # Views of the records.

    def dataset(self) -> tf.data.Dataset:
        """The batches as a Dataset, which counts its own epochs from the current one on."""
        return self._dataset(self._batching)

    def distribute(self, strategy: tf.distribute.Strategy) -> tf.distribute.DistributedDataset:
        """A distributed dataset in which each worker computes only its own replicas' records.

        ``batch_size`` is that of the global batch, which is the same for any number of replicas.
        A short last batch is left out, so that all replicas take the same steps.
        """
        if not hasattr(strategy, "distribute_datasets_from_function"):
            raise TypeError(f"strategy must be a tf.distribute.Strategy, got {strategy!r}.")
        replicas = strategy.num_replicas_in_sync
        if self.batch_size % replicas:
            raise ValueError(
                f"batch_size={self.batch_size} cannot be split evenly among {replicas} replicas; "
                f"use a multiple of {replicas}."
            )
        whole = dataclasses.replace(
            self._batching,
            batch_size=self.batch_size // replicas,
            drop_remainder=True,
            replicas=replicas,
        )
        self._check_batches(whole)

        def of_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
            own = max(1, replicas // context.num_input_pipelines)
            first = context.input_pipeline_id * own % replicas
            return self._dataset(dataclasses.replace(whole, first_replica=first, own_replicas=own))

        return strategy.distribute_datasets_from_function(of_worker)

    def records(self, start: int, stop: int) -> Batch:
        """Records ``start`` up to ``stop`` of the current epoch as NumPy, whatever the shard.

        Text is an object array of bytes, and a ragged field is a ``tf.RaggedTensor``.
        """
        start = arguments.integer(0, self._batching.records, start=start)
        stop = arguments.integer(start, self._batching.records, stop=stop)
        if (stop - start) * self._kernel.record_bytes > arguments.MAX_BATCH_BYTES:
            raise ValueError(f"{stop - start:,} records would take over 8 GiB; ask for fewer.")
        return self._kernel.as_numpy(self.epoch, np.arange(start, stop, dtype=np.int64))

    def __getitem__(self, index: int) -> Batch:
        try:
            batch = operator.index(index)
        except TypeError:
            raise TypeError(
                f"A source is indexed by batch number, got {index!r}; for a run of records, use "
                "records(start, stop)."
            ) from None
        count = self._count
        if batch < 0 and self.size is not None:
            batch += count
        if not 0 <= batch < count:
            extent = "an endless source" if self.size is None else f"{count:,} batches"
            raise IndexError(f"There is no batch {index} in {extent}.")
        records = self._cache.take(self._epochs.current, batch)
        self._epochs.note(batch)
        return records

    def __len__(self) -> int:
        if self.size is None:
            raise TypeError("A source with size=None is endless, and has no len().")
        return self._count

    def __bool__(self) -> bool:
        return True

    @property
    def num_batches(self) -> int | None:
        """The number of batches, or None if the source is endless."""
        return None if self.size is None else self._count

    @property
    def element_spec(self) -> Any:
        """The structure, types and shapes of a batch."""
        return rebatch.with_length(self._kernel.record_spec, self._batching.static_length)

    # Epochs.

    @property
    def epoch(self) -> int:
        """The epoch that indexing and ``records`` show. It can be assigned."""
        return self._epochs.current

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self._epochs = Epochs(checked_epoch(epoch), self.num_batches if self.fresh else None)

    def on_epoch_begin(self) -> None:
        """Called by Keras; a loop of your own does not need it."""
        self._epochs.begin()

    def on_epoch_end(self) -> None:
        """Go on to the next epoch, if the source is fresh and every batch has been read."""
        self._epochs.end()

    # Copies and descriptions.

    def replace(self, **changes: Any) -> Self:
        """A new source at the current epoch, with some arguments or options changed."""
        return type(self)(**self.own_arguments() | self._settable_options() | changes)

    def get_config(self) -> dict[str, Any]:
        """A JSON recipe for ``tfsynth.from_config``, or a TypeError if there is none."""
        parts = {"arguments": self.recipe_arguments(), "options": self._settable_options()}
        return {"source": construction.recipe_name(type(self)), "stream": STREAM_VERSION} | {
            part: {name: construction.as_json(name, value) for name, value in values.items()}
            for part, values in parts.items()
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), self.own_arguments() | self._settable_options())

    def __repr__(self) -> str:
        declared = inspect.signature(type(self)).parameters
        shown = [
            f"{name}={' '.join(_SHORT.repr(value).split(chr(10)))}"
            for name, value in (self.own_arguments() | self._settable_options()).items()
            if name not in declared or _SHORT.repr(value) != _SHORT.repr(declared[name].default)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _repr_html_(self) -> str:
        extent = "endless" if self.size is None else f"{self._count:,}"
        rows = [("batches", extent), ("split", self.split), ("epoch", str(self.epoch))]
        for name, spec in keras.tree.flatten_with_path(self.element_spec):
            place = "".join(f"[{step!r}]" for step in name)
            rows.append((f"batch{place}", f"{spec.dtype.name} {spec.shape.as_list()}"))
        baseline = self.baseline
        return html_table(repr(self), rows) + (baseline._repr_html_() if baseline else "")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in IGNORED:
            return
        if name != "epoch" and "_kernel" in vars(self) and name in DEFAULTS | self._given:
            raise AttributeError(f"A source does not change; use source.replace({name}=...).")
        super().__setattr__(name, value)

    def _constructed(self, given: dict[str, Any]) -> None:
        if "_batching" not in vars(self):
            raise TypeError(f"{type(self).__name__} must call super().__init__(**options).")
        self._given = given
        kernel = Kernel(self)
        self.check_record_bytes(kernel.record_bytes, f"a smaller record than that of {self!r}")
        self._kernel = kernel

    def check_record_bytes(self, record_bytes: int, fix: str) -> None:
        """Refuse records or batches that are too big. ``fix`` ends the sentence "Ask for ..."."""
        if record_bytes > arguments.MAX_RECORD_BYTES:
            raise ValueError(
                f"A record would take {record_bytes:,} bytes; the limit is 1 GiB. Ask for {fix}."
            )
        if record_bytes * min(self.batch_size, self._batching.records) > arguments.MAX_BATCH_BYTES:
            raise ValueError(
                f"batch_size={self.batch_size:,} is too big: a batch may take 8 GiB, which is "
                f"{arguments.MAX_BATCH_BYTES // record_bytes:,} of these records."
            )

    def _check_batches(self, batching: Batching) -> None:
        if batching.count > 0:
            return
        if self.size is None:
            raise ValueError(f"start={self.start:,} lies beyond record 2**62; use a smaller one.")
        share = f" for shard={self.shard}" if self.shard else ""
        raise ValueError(
            f"size={self.size:,} leaves no batch{share} at batch_size={self.batch_size:,}; "
            "use a bigger size or a smaller batch_size."
        )

    def _settable_options(self) -> dict[str, Any]:
        """The options as they are now, but for those that the subclass itself chose."""
        declared = inspect.signature(type(self)).parameters
        return {
            name: value
            for name, value in (self._options | {"epoch": self.epoch}).items()
            if name in self._given or (name in declared and name not in self._passed)
        }

    def _dataset(self, batching: Batching) -> tf.data.Dataset:
        threads = 2 if self.fetches else min(usable_cores() + 1, _MOST_THREADS)
        pipeline = Pipeline(self._kernel, batching, self.fetch_records, threads)
        build = pipeline.fresh if self.fresh and self.size is not None else pipeline.stateless
        with tf.device("/CPU:0"):
            dataset = build(self.epoch)
        # The hints of a source are for sinks, whichever form they are given.
        for hint in ("schema", "payload"):
            if hasattr(self, hint):
                setattr(dataset, hint, getattr(self, hint))
        return dataset

    @cached_property
    def _cache(self) -> BatchCache:
        return BatchCache(self._kernel, self._batching, self.fetch_records)


def _rebuild(cls: type[Source], arguments: dict[str, Any]) -> Source:
    return cls(**arguments)
