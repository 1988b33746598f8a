"""The base class of all sources."""

import dataclasses
import inspect
import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self, Unpack

import keras
import numpy as np
import tensorflow as tf

import tfsynth
from tfsynth import arguments, migrations, rebatch
from tfsynth.random import STREAM_VERSION, Random
from tfsynth.sources import construction, display, docstrings, keras_calls, subclasses, trial
from tfsynth.sources.baseline import Baseline
from tfsynth.sources.batching import Batching
from tfsynth.sources.composition import Composite, with_options
from tfsynth.sources.cursor import Cursor
from tfsynth.sources.dataset import batches_dataset, distributed_dataset
from tfsynth.sources.definition import Batch
from tfsynth.sources.examples import Examples
from tfsynth.sources.info import FromInfo, Info, described, info_of
from tfsynth.sources.kernel import Kernel
from tfsynth.sources.map_function import MapFunction
from tfsynth.sources.options import DEFAULTS, IGNORED, Options, checked
from tfsynth.sources.position import Position
from tfsynth.sources.sequence import BatchCache


class Source(keras.utils.Sequence):
    """Records that are a pure function of their index, as a Keras Sequence of NumPy batches.

    To write your own, subclass it, pass `**options` on, and write `generate`.

    Args:
        **options: The options of every `Source`.

    Attributes:
        compiled: Whether XLA compiles `generate`. A subclass may set it to False.
        block_records: How many records `generate` computes at once. By default, about 1 MiB.
        fetch_records: The fewest records that are passed to `fetch` at once.
        fetch_example: A batch of one record, as `fetch` gives it. Without it, record 0 is fetched
            to find the types.
        is_stored: Whether the records are, or come from, stored ones. Each pass over a Dataset of
            those is the next epoch.
        info: An `Info`: the schema, class names and whatever else is known of the records.
            `schema`, `class_names` and `encoder` are short for its parts.
        record_kernel: Computes any records, in a graph or as NumPy.

    Example:
        >>> class Parity(Source):
        ...     def generate(self, rng, index):
        ...         bits = rng.integers("bits", [4], high=2)
        ...         return tf.cast(bits, tf.float32), tf.reduce_sum(bits, axis=1) % 2
        >>> x, y = Parity(batch_size=5)[0]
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

    compiled = True
    fetch_records = 1
    fetch_example: Batch = None
    block_records: int | None = None
    is_stored = False
    self_contained = False
    _is_repeatable = False
    _cache: BatchCache | None = None

    info = Info()
    schema: Any = FromInfo()
    class_names: Any = FromInfo()
    encoder: Any = FromInfo()

    def __init_subclass__(cls, self_contained: bool = False, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        # The promise that `generate` and `finish` read only the instance's own attributes, and no
        # option. Equal instances then share one trace. Subclasses do not inherit it.
        cls.self_contained = self_contained
        if "__init__" in vars(cls) or cls.__init__ is Source.__init__:
            inherited = super(cls, cls).__init__  # type: ignore[misc]
            cls.__init__ = construction.recording(cls.__init__, inherited, cls._constructed)  # type: ignore[method-assign]
        cls.__doc__ = cls.__doc__ and docstrings.with_options(cls)
        construction.defined_classes[construction.recipe_name(cls)] = cls

    def __init__(self, **options: Unpack[Options]) -> None:
        if type(self) is Source:
            raise TypeError("Source has no records; subclass it and write generate(rng, index).")
        super().__init__()
        construction.check_keywords(type(self), options)
        self._passed, self._options = set(options), checked(options)
        for name in DEFAULTS.keys() - {"epoch", "skip", "start"}:
            setattr(self, name, self._options[name])
        if self.fresh is None:
            self.fresh = self.split.partition("[")[0] == "train"  # TFDS has "train[:80%]".
        shard, shards = self.shard or (0, 1)
        batching = Batching(self.size, self.batch_size, self.drop_remainder, shard, shards)
        skip = self._options["skip"] + self._options["start"] * self.batch_size * shards
        self._cursor = Cursor(batching, Position(self._options["epoch"], skip), self.fresh)
        self.batching.check()

    # What a subclass writes.

    def generate(self, rng: Random, index: tf.Tensor) -> Batch:
        """Compute a block of records with TensorFlow operations. Every subclass writes this.

        It is traced without AutoGraph, and compiled. No row may depend on another row.

        Args:
            rng: The random stream of these records. `rng.epoch` is their epoch, as a tensor.
            index: The records' indices, an int64 vector of static length.

        Returns:
            Dense tensors with one row for each index, alone or in tuples and dicts.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method generate(rng, index).")

    def finish(self, block: Batch) -> Batch:
        """Apply the steps that XLA cannot compile, for text, ragged fields or encoded images.

        Args:
            block: What `generate` returned, for any number of rows.

        Returns:
            The records, as tensors.
        """
        return block

    def fetch(self, block: Batch) -> Batch:
        """Load records that are kept elsewhere, in plain Python. Several threads may call it.

        Args:
            block: What `finish` returned, such as row numbers, as NumPy arrays.

        Returns:
            The records, as NumPy arrays.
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
        """Return the arguments, other than options, that `replace`, `repr` and pickle use."""
        return {k: v for k, v in self._given.items() if k not in DEFAULTS and k not in IGNORED}

    def recipe_arguments(self) -> dict[str, Any]:
        """Return `own_arguments` as JSON values. To store others, override `from_recipe` too."""
        return self.own_arguments()

    @classmethod
    def from_recipe(cls, /, **arguments: Any) -> Self:
        """Make the source that a recipe describes. `tfsynth.from_config` calls this.

        Args:
            **arguments: What `recipe_arguments` returned, and the options.

        Returns:
            The source.
        """
        return cls(**arguments)

    # Views of the records.

    def dataset(self, *, fresh: bool | None = None) -> tf.data.Dataset:
        """Give the batches as a Dataset, from the source's `position` on.

        Reading it does not move the source. Every pass gives the same synthetic records, but
        stored ones in the next epoch's order. With `skip` it has no `len()`, only its first pass
        skips, and later ones are the next epochs.

        Args:
            fresh: Whether each pass is the next epoch. By default, the option `fresh` decides.

        Returns:
            A `tf.data.Dataset`, which has the source's `info`.

        Example:
            >>> import tfsynth
            >>> len(tfsynth.OneHot(4, size=64).dataset())
            2
        """
        if fresh is None:
            fresh = self.fresh and bool(self._options["fresh"] or self.is_stored or self.skip)
        fresh = arguments.flag(fresh=fresh)
        batching, position = self.batching, self._cursor.position
        make = partial(batches_dataset, self.record_kernel, batching, counts_epochs=fresh)
        dataset = make(position)
        dataset.source = self
        # With this, `fit` resumes after so many batches.
        dataset.tfsynth_after = lambda batches: make(position.after(batches, batching, fresh))
        return described(dataset, info_of(self))

    def distribute(self, strategy: tf.distribute.Strategy) -> tf.distribute.DistributedDataset:
        """Give a distributed dataset in which each worker computes only its own records.

        `batch_size` is that of the global batch, which is the same for any number of replicas.
        A short last batch is left out, so that all replicas take the same steps. It is for
        training, so each pass is the next epoch if the source is `fresh`.

        Args:
            strategy: Any `tf.distribute.Strategy`.

        Returns:
            A `tf.distribute.DistributedDataset`.

        Raises:
            ValueError: If `batch_size` is not a multiple of the number of replicas.

        Example:
            >>> import tfsynth
            >>> batches = tfsynth.OneHot(4).distribute(tf.distribute.get_strategy())
        """
        make = partial(
            batches_dataset,
            self.record_kernel,
            position=self._cursor.position,
            counts_epochs=self.fresh,
        )
        return distributed_dataset(strategy, self.batching, make)

    def records(self, start: int, stop: int) -> Batch:
        """Compute any range of records of the current epoch, whatever the shard.

        Args:
            start: The index of the first record.
            stop: The index after the last record.

        Returns:
            NumPy arrays. Text is an object array of bytes; a ragged field is a `tf.RaggedTensor`.

        Example:
            >>> import tfsynth
            >>> tfsynth.OneHot(4).records(500, 503)[0].shape
            (3, 4)
        """
        start = arguments.integer(0, self.batching.records, start=start)
        stop = arguments.integer(start, self.batching.records, stop=stop)
        if (stop - start) * self.record_kernel.record_bytes > arguments.MAX_BATCH_BYTES:
            raise ValueError(f"{stop - start:,} records would take over 8 GiB; ask for fewer.")
        return self.record_kernel.as_numpy(self.epoch, np.arange(start, stop, dtype=np.int64))

    def examples(self, *, epoch: int | None = None) -> Examples:
        """Give the records one by one, for the loaders of Grain and PyTorch.

        Args:
            epoch: The epoch whose records they are. By default the current one.

        Returns:
            An object with `len`, and `[i]` for record `i` as NumPy values, whatever the shard. It
            pickles if the source does.

        Example:
            >>> import tfsynth
            >>> examples = tfsynth.OneHot(4, size=10).examples()
            >>> len(examples), examples[7][0].shape
            (10, (4,))
        """
        if self.size is None:
            raise TypeError("A source with size=None is endless; use replace(size=...).examples().")
        return Examples(self, self.epoch if epoch is None else arguments.integer(0, epoch=epoch))

    def from_store(self, epoch: int, index: np.ndarray) -> Batch:
        """Give records that a store holds, without `generate`. Only a `StoredSource` has any.

        Args:
            epoch: The epoch.
            index: The records' indices in it.

        Returns:
            The records as NumPy arrays, or None.
        """
        return None

    def __getitem__(self, index: int) -> Batch:
        try:
            batch = operator.index(index)
        except TypeError:
            raise TypeError(
                f"A source is indexed by batch number, got {index!r}; for single records, use "
                "records(start, stop)."
            ) from None
        count = self._cursor.count
        if batch < 0 and self.size is not None:
            batch += count
        if not 0 <= batch < count:
            extent = "an endless source" if self.size is None else f"{count:,} batches"
            raise IndexError(f"There is no batch {index} in {extent}.")
        cache = self._cache
        if cache is None or cache.batching is not self.batching:
            cache = self._cache = BatchCache(self.record_kernel, self.batching)
        records = cache.take(self._cursor.position.epoch, batch)
        return records if cache.is_dense else keras_calls.for_caller(records)

    def __len__(self) -> int:
        if self.size is None:
            raise TypeError("A source with size=None is endless, and has no len().")
        return self._cursor.count

    def __bool__(self) -> bool:
        return True

    @property
    def num_batches(self) -> int | None:
        """The number of batches, or None if the source is endless."""
        return None if self.size is None else self._cursor.count

    @property
    def batching(self) -> Batching:
        """Which records make up which batch."""
        return self._cursor.batching

    @property
    def element_spec(self) -> Any:
        """The structure, types and shapes of a batch."""
        first = self._cursor.position.rest(self.batching, self.fresh)[1].static_length
        length = first if first == self.batching.static_length else None
        return rebatch.with_length(self.record_kernel.record_spec, length)

    # The position.

    @property
    def position(self) -> dict[str, int]:
        """Where training goes on, as `{"epoch": 3, "skip": 1280}`. It can be assigned.

        These are options too, so `replace(**position, batch_size=48, shard=(1, 3))` resumes at the
        same record, on any number of workers.
        """
        return dataclasses.asdict(self._cursor.position)

    @position.setter
    def position(self, position: Mapping[str, int]) -> None:
        if not isinstance(position, Mapping) or set(position) != {"epoch", "skip"}:
            raise TypeError(f"position must be a dict of 'epoch' and 'skip', got {position!r}.")
        options = checked({"size": self.size, **position})
        self._cursor.go_to(Position(options["epoch"], options["skip"]))

    @property
    def epoch(self) -> int:
        """The epoch that indexing and `records` show. Assigning another goes to its beginning."""
        return self._cursor.position.epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        if epoch != self.epoch:
            self.position = {"epoch": epoch, "skip": self.skip if self.start else 0}

    @property
    def skip(self) -> int:
        """The records of the current epoch that are done, counted over all workers."""
        return self._cursor.position.skip

    @property
    def start(self) -> int:
        """The option `start`, until training has moved on. `skip` includes it."""
        start = self._options["start"]
        return start if start * self.batch_size * self.batching.shards == self.skip else 0

    def on_epoch_begin(self) -> None:
        """Called by Keras; a loop of your own does not need it."""
        self._cursor.on_epoch_begin(moves_in_validation=self._options["fresh"] is True)

    def on_epoch_end(self) -> None:
        """Go on to the next epoch, unless the source is endless or not `fresh`.

        Call it after each pass of a loop of your own. Keras' `predict` and `evaluate` call it too,
        which changes nothing.
        """
        self._cursor.on_epoch_end()

    # Copies and descriptions.

    def replace(self, **changes: Any) -> Self:
        """Copy the source, with some arguments or options changed.

        Args:
            **changes: New values, by name.

        Returns:
            A new source, at the same `position`. With another `split` it is at the beginning of
            epoch 0, so that a test set does not depend on the training.

        Example:
            >>> import tfsynth
            >>> tfsynth.OneHot(4).replace(split="test")
            OneHot(classes=4, split='test')
        """
        self._check_repeatable()
        options = self._settable_options()
        if changes.get("split", self.split) != self.split:
            forgotten = {"epoch", "skip", "start"}
        elif changes.keys() & {"skip", "start"}:
            forgotten = {"skip", "start"}
        elif changes.get("epoch", self.epoch) != self.epoch:
            forgotten = {"skip"}
        else:
            size = changes.get("size")
            forgotten = {"skip"} if isinstance(size, int | float) and size < self.skip else set()
        options |= dict.fromkeys(forgotten & options.keys(), 0)
        return type(self)(**self.own_arguments() | options | changes)

    def map(self, function: Callable[..., Batch]) -> "Source":
        """Make a source whose records are those of this one, changed by a function.

        Args:
            function: `function(rng, *record)` returns the new record. It is traced like `generate`,
                and gets a block of records as tensors. A tuple is unpacked into its fields. Take
                all randomness from `rng`, and let no row depend on another. It is traced and tried
                on a few records at once, so it keeps the values that it sees now.

        Returns:
            A `Source` with the same options, and no `baseline`. It pickles if the function does.

        Raises:
            ValueError: If the function has state or randomness of its own, or mixes rows.

        Example:
            >>> import tfsynth
            >>> noisy = tfsynth.OneHot(4).map(lambda rng, x, y: (x + rng.normal("noise", [4]), y))
            >>> noisy[0][0].shape
            (32, 4)
        """
        return Mapped(self, function, **self._position_options())

    def get_config(self) -> dict[str, Any]:
        """Describe the source as a recipe for `tfsynth.from_config`.

        Returns:
            A dict that JSON can hold.

        Raises:
            TypeError: If JSON cannot hold an argument, such as a function.

        Example:
            >>> import tfsynth
            >>> tfsynth.Bits(3).get_config()["arguments"]
            {'width': 3, 'dtype': 'float32'}
        """
        options = self._settable_options()
        if not options.get("skip"):
            options.pop("skip", None)
        parts = {"arguments": self.recipe_arguments(), "options": options}
        self._check_repeatable()
        versions = {"version": migrations.VERSION, "stream": STREAM_VERSION}
        return {"source": construction.recipe_name(type(self)), **versions} | {
            part: {name: construction.as_json(name, value) for name, value in values.items()}
            for part, values in parts.items()
        }

    def __reduce__(self) -> tuple[Any, ...]:
        self._check_repeatable()
        cls = type(self)
        # Our classes go by their public names, so that their modules are free to move.
        name = cls.__name__ if getattr(tfsynth, cls.__name__, None) is cls else cls
        return _rebuild, (name, self.own_arguments() | self._settable_options(), migrations.VERSION)

    def __repr__(self) -> str:
        return display.as_call(type(self), self.own_arguments() | self._settable_options())

    def _repr_html_(self) -> str:
        return display.as_html(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in IGNORED:
            return
        if "record_kernel" in vars(self) and name not in ("epoch", "position"):
            subclasses.check_assignment(self, name, is_argument=name in DEFAULTS | self._given)
        if name in ("skip", "start"):
            if value != getattr(self, name, None):
                raise AttributeError(f"{name} is an option of every source; use another name.")
            return
        super().__setattr__(name, value)

    def _constructed(self, given: dict[str, Any]) -> None:
        if "_cursor" not in vars(self):
            raise TypeError(f"{type(self).__name__} must call super().__init__(**options).")
        self._given = given
        if isinstance(self.info, Info):
            self.info = self.info.with_attributes_of(self)
        kernel = Kernel(self)
        self.check_record_bytes(kernel.record_bytes, f"a smaller record than that of {self!r}")
        self.record_kernel = kernel
        if subclasses.is_users(type(self), "generate", "finish"):
            subclasses.check_generate(kernel, trial.indices(kernel, self.batching))

    def _check_repeatable(self) -> None:
        """Refuse to stand for a source that the constructor would not make again."""
        if self._is_repeatable or not subclasses.is_users(type(self), "__init__"):
            return
        if not subclasses.holds_only(self, self._given):
            twin = type(self)(**self.own_arguments() | self._settable_options())
            index = trial.indices(self.record_kernel, self.batching)
            subclasses.check_twins(self.record_kernel, twin.record_kernel, index)
        self._is_repeatable = True

    def check_record_bytes(self, record_bytes: int, fix: str) -> None:
        """Refuse a record over 1 GiB or a batch over 8 GiB, before a constructor allocates it.

        Args:
            record_bytes: The size of one record.
            fix: Words that end the sentence "Ask for ...", such as "a smaller width".

        Raises:
            ValueError: If a limit is passed.
        """
        if record_bytes > arguments.MAX_RECORD_BYTES:
            raise ValueError(
                f"A record would take {record_bytes:,} bytes; the limit is 1 GiB. Ask for {fix}."
            )
        if record_bytes * min(self.batch_size, self.batching.records) > arguments.MAX_BATCH_BYTES:
            raise ValueError(
                f"batch_size={self.batch_size:,} is too big: a batch may take 8 GiB, which is "
                f"{arguments.MAX_BATCH_BYTES // record_bytes:,} of these records."
            )

    def all_options(self) -> dict[str, Any]:
        """Return every option as it is now, whether it was given or not."""
        return self._options | self._position_options()

    def _position_options(self) -> dict[str, Any]:
        return {"epoch": self.epoch, "skip": 0 if self.start else self.skip, "start": self.start}

    def _settable_options(self) -> dict[str, Any]:
        """The options as they are now, but for those that the subclass itself chose."""
        declared = inspect.signature(type(self)).parameters
        return {
            name: value
            for name, value in self.all_options().items()
            if name in self._given or (name in declared and name not in self._passed)
        }


Source.__doc__ = docstrings.with_options(Source)


class Mapped(Composite, Source):
    """What ``Source.map`` returns. Its options are those of the source, unless they are given."""

    def __init__(
        self, source: Source, function: Callable[..., Batch], **options: Unpack[Options]
    ) -> None:
        if not callable(function):
            raise TypeError(f"map takes a function(rng, *record), got {function!r}.")
        construction.check_keywords(type(self), options)
        given: dict[str, Any] = dict(options)
        self._part = part = with_options(source, given)
        super().__init__(**part.all_options() | given)
        self._depth: int = part._depth + 1 if isinstance(part, Mapped) else 0
        kernel, traced = part.record_kernel, function if isinstance(function, MapFunction) else None
        self.function = traced.function if traced else function
        if not traced or traced.specs != kernel.record_spec:
            traced = MapFunction(self.function, self._depth, kernel, info_of(part))
            traced.check_rows(kernel, trial.indices(kernel, self.batching))
        self._traced = traced
        self._set_parts([part])
        if traced.checks_records:
            self._compiles = False

    def own_arguments(self) -> dict[str, Any]:
        """Return the arguments for a copy, which shares the traced function."""
        return {"source": self._part, "function": self._traced}

    def __reduce__(self) -> tuple[Any, ...]:
        part, kernel = self._part, self._part.record_kernel
        if self._traced.has_changed(kernel, trial.indices(kernel, self.batching)):
            raise TypeError(
                "This source cannot be pickled, because a variable that the function of map reads "
                "has changed since. Bind its value, as in functools.partial(function, level=level)."
            )
        if part.position != self.position:
            part = part.replace(**self._position_options())
        return operator.methodcaller("map", self.function), (part,)

    def _stream(self, rng: Random, part: int) -> Random:
        return rng

    def _combine(self, rng: Random, records: list[Batch]) -> Batch:
        return self._traced(rng, records[0])

    def _described(self, parts: list[Source], records: list[Batch], combined: Batch) -> Info:
        # Another split may be read from other files.
        return dataclasses.replace(self._traced.info, inputs=info_of(parts[0]).inputs)


def source_of(data: Any) -> Source | None:
    """The data if it is a source, or the source whose Dataset it is."""
    source = getattr(data, "source", None) if isinstance(data, tf.data.Dataset) else data
    return source if isinstance(source, Source) else None


def _rebuild(name: str | type[Source], arguments: dict[str, Any], version: int = 1) -> Source:
    """Every pickle of a source names this function, so it keeps its name and its place."""
    cls = getattr(tfsynth, name) if isinstance(name, str) else name
    return cls(**migrations.upgraded(cls, arguments, version))
