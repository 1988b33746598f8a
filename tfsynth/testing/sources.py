"""The contracts of a source, to run on your own."""

import itertools
import json
import pickle
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.recipes import from_config
from tfsynth.sources import Source

_SIZE = 23


def check_source(source: Source) -> None:
    """Require that a source of your own keeps the contracts of every source.

    It tries small copies made with `replace`, so the class must pass its options on to `Source`,
    and must be defined where pickle can find it.

    Args:
        source: An instance of the class to check.

    Raises:
        AssertionError: If a contract is broken. The message names the first one.

    Example:
        >>> import tfsynth
        >>> check_source(tfsynth.Bits(8))
    """
    if not isinstance(source, Source):
        raise TypeError(
            "check_source takes an instance of a Source, such as OneHot(4), and neither a class "
            f"nor a Dataset; got {source!r}."
        )
    plain = {"size": _SIZE, "batch_size": 5, "drop_remainder": False, "shard": None, "start": 0}
    source = source.replace(**plain, fresh=True, epoch=0)
    first = source.records(0, _SIZE)
    _check_sequence(source, first)
    _check_options(source, first)
    _check_dataset_and_copies(source, first)


def assert_same_records(actual: Any, expected: Any, contract: str = "The records differ") -> None:
    """Require two batches, of arrays or tensors, to have the same structure, types and bits.

    Args:
        actual: The batch to check.
        expected: The batch that it should equal.
        contract: The start of the error's message.

    Raises:
        AssertionError: If they differ.

    Example:
        >>> assert_same_records({"x": np.zeros(2)}, {"x": tf.zeros(2, tf.float64)})
    """
    try:
        tf.nest.assert_same_structure(actual, expected)
    except (TypeError, ValueError) as error:
        raise AssertionError(f"{contract}: the structures differ. {error}") from None
    for number, pair in enumerate(zip(tf.nest.flatten(actual), tf.nest.flatten(expected))):
        if _content(pair[0]) != _content(pair[1]):
            raise AssertionError(f"{contract}: field {number} is {pair[0]!r}, not {pair[1]!r}.")


def _check_sequence(source: Source, first: Any) -> None:
    assert_same_records(source.records(0, _SIZE), first, "Asking again must give the same records")
    assert_same_records(
        source.records(7, 12), _rows(first, 7, 12), "A record must depend on no other record"
    )
    for batch in (3, 0, 4, 1, 2):
        expected = _rows(first, 5 * batch, 5 * batch + 5)
        assert_same_records(source[batch], expected, "Batches must not depend on their order")


def _check_options(source: Source, first: Any) -> None:
    other = source.replace(size=None, batch_size=3, shard=(1, 2), start=1)
    contract = "Records must not depend on size, batch_size, shard or start"
    for batch, begin in zip(other.dataset(), (9, 15)):
        assert_same_records(batch, _rows(first, begin, begin + 3), contract)


def _check_dataset_and_copies(source: Source, first: Any) -> None:
    dataset = source.dataset()
    if dataset.element_spec != source.element_spec:
        raise AssertionError(
            f"element_spec must be {dataset.element_spec}; got {source.element_spec}."
        )
    for epoch in (0, 1):
        source.epoch = epoch
        for batch, expected in itertools.zip_longest(dataset, source):
            assert_same_records(batch, expected, f"Both forms must agree in epoch {epoch}")
    source.epoch = 0
    try:
        pickle.dumps(source.own_arguments())
    except (pickle.PicklingError, AttributeError, TypeError):
        return  # An argument such as a lambda is no fault of the source.
    copy = pickle.loads(pickle.dumps(source))
    assert_same_records(copy.records(0, _SIZE), first, "A pickled source must be the same")
    try:
        config = source.get_config()
    except TypeError:
        return  # A source need not have a recipe.
    copy = from_config(json.loads(json.dumps(config)))
    assert_same_records(copy.records(0, _SIZE), first, "A recipe must give the same source")


def _rows(batch: Any, start: int, stop: int) -> Any:
    return tf.nest.map_structure(lambda field: field[start:stop], batch)


def _content(field: Any) -> Any:
    if isinstance(field, tf.RaggedTensor):
        return [_content(part) for part in (field.flat_values, *field.nested_row_lengths())]
    array = np.asarray(field)
    return array.dtype, array.shape, array.tolist() if array.dtype == object else array.tobytes()
