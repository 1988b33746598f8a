"""What a ``Sample`` learned about its table, to encode other rows in the same way."""

import dataclasses
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfsynth import storage
from tfsynth.display import html_table
from tfsynth.storage import atomic
from tfsynth.tables.encoded import EncodedColumn, Encoding, expand
from tfsynth.tables.kinds import open_table

VERSION = 1


@dataclass(frozen=True, repr=False)
class TableEncoder(Encoding):
    """The columns, categories and means that a `Sample` learned from its training rows.

    Get it as `.encoder` from a `Sample` or from the result of `train_softmax`, or with `load`.

    Args:
        columns: The feature columns in order, each with its `name`, `categories` and `means`.
        missing: What is done with an empty cell, as in `Sample`.
        label: The name of the label column, or None.
        class_names: What each class index stands for, or None if the label is a number.

    Example:
        >>> import tfsynth
        >>> table = {"age": [20, None, 40], "sex": ["f", "m", "f"], "kind": ["a", "b", "a"]}
        >>> encoder = tfsynth.Sample(table, categorical=True, missing="mean").encoder
        >>> encoder.feature_names
        ['age', 'sex=f', 'sex=m']
    """

    def encode(self, table: Any, *, allow_unknown: bool = False) -> np.ndarray:
        """Turn new rows into the features that a model was trained on.

        A category that the training rows did not have becomes all zeros. No row is dropped.

        Args:
            table: Any table that `Sample` takes. It needs the feature columns, in any order.
            allow_unknown: Whether over a tenth of the rows may have such a category in a column.
                One row always may.

        Returns:
            A float32 matrix with one row for each of the table's, in the same order.

        Raises:
            ValueError: If a column is absent, has an empty cell that `missing` does not fill, or
                has too many unknown categories.

        Example:
            >>> import tfsynth
            >>> table = {"age": [20, None, 40], "sex": ["f", "m", "f"]}
            >>> source = tfsynth.Sample(table, label=None, categorical=True, missing="mean")
            >>> source.encoder.encode({"sex": ["m", "x"], "age": [None, 7]}).tolist()
            [[30.0, 0.0, 1.0], [7.0, 0.0, 0.0]]
        """
        missing = "raise" if self.missing == "drop" else self.missing
        unlabelled = TableEncoder(self.columns, missing)
        rows = open_table(table, keep=64 << 20, text_columns=text_columns(self))
        from tfsynth.tables.encoding import Features
        from tfsynth.tables.loading import Loader

        features = Features.like(rows, unlabelled, one_hot=False)
        block, refusal = (
            Loader(rows, features).everything(),
            features.refusals().get("allow_unknown"),
        )
        if refusal and not allow_unknown:
            raise ValueError(refusal)
        if not block:
            return np.zeros((0, *features.layout.fields["x"].shape), np.float32)
        return expand(self, block["x"].values)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this encoder as JSON.

        Args:
            path: A file or URL. An existing one is replaced.

        Example:
            >>> import tfsynth
            >>> tfsynth.Sample({"x": [1, 2], "y": [0, 1]}).encoder.save("model.encoder.json")
        """
        text = json.dumps(to_json(self), indent=1, ensure_ascii=False)
        atomic.save(atomic.file_path(path), f"{text}\n".encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "TableEncoder":
        """Read the file that `save` or `tfsynth train --save` wrote.

        Args:
            path: A file or URL.

        Returns:
            The encoder.

        Raises:
            ValueError: If the file holds something else.

        Example:
            >>> import tfsynth
            >>> tfsynth.Sample({"x": [1, 2], "y": [0, 1]}).encoder.save("model.encoder.json")
            >>> TableEncoder.load("model.encoder.json").encode({"x": [5]}).tolist()
            [[5.0]]
        """
        path = storage.as_text(path)
        with storage.open_read(path) as file:
            text = file.read()
        try:
            return from_json(json.loads(text))
        except ValueError as error:
            raise ValueError(
                f"{path} is not the .encoder.json file of a model that this release can read: "
                f"{error}"
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle names only public classes.
        return TableEncoder, ((),), dataclasses.asdict(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        found = (EncodedColumn(**c) if isinstance(c, dict) else c for c in state["columns"])
        vars(self).update(state, columns=tuple(found))

    def __repr__(self) -> str:
        return f"TableEncoder(features={self.feature_names}, label={self.label!r})"

    def _repr_html_(self) -> str:
        rows = [(c.name, c.categories or "", c.means or "") for c in self.columns]
        return html_table("TableEncoder", rows, ["column", "categories", "means"])


def to_json(encoder: TableEncoder) -> dict[str, Any]:
    """An encoder as its file and a recipe hold it."""
    content = dataclasses.asdict(encoder)
    content["columns"] = [
        {key: value for key, value in column.items() if value not in (None, False)}
        for column in content["columns"]
    ]
    if encoder.class_names is not None:
        content["class_names"] = [
            name.decode(errors="backslashreplace") if isinstance(name, bytes) else name
            for name in encoder.class_names
        ]
    return {"version": VERSION} | content


def from_json(content: Mapping[str, Any]) -> TableEncoder:
    """The encoder that ``to_json`` described."""

    def with_tuples(keys: Mapping[str, Any]) -> dict[str, Any]:
        return {k: tuple(v) if isinstance(v, list) else v for k, v in keys.items()}

    try:
        keys = with_tuples(content)
        if (version := keys.pop("version")) != VERSION:
            raise ValueError(f"it has version {version!r}; upgrade tfsynth.")
        keys["columns"] = tuple(EncodedColumn(**with_tuples(c)) for c in keys["columns"])
        return TableEncoder(**keys)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"it lacks a key or has a wrong one ({error}).") from None


def text_columns(encoder: TableEncoder) -> list[str]:
    """The columns that were text in the training table."""
    names = [column.name for column in encoder.columns if column.is_text]
    is_text = any(isinstance(name, str) for name in encoder.class_names or ())
    return [*names, encoder.label] if encoder.label is not None and is_text else names
