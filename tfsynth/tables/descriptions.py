"""What users write to name a table that needs options. Nothing is opened here."""

import codecs
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from tfsynth import storage
from tfsynth.arguments import flag, integer, one_of
from tfsynth.columns.leaves import is_frame_of
from tfsynth.display import html_table

_PLACES = ("path", "url", "folder")


class _Description:
    def options(self) -> dict[str, Any]:
        """The arguments that were given, without passwords."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        return given | {key: storage.redacted(given[key]) for key in _PLACES if key in given}

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self.options().items())
        return f"{type(self).__name__}({listed})"

    def _repr_html_(self) -> str:
        return html_table(type(self).__name__, self.options().items())

    def _keep(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _keep_place(self, name: str) -> None:
        if (place := getattr(self, name)) is not None:
            self._keep(name, storage.protected(os.fspath(place)))

    def _keep_counts(self, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                self._keep(name, integer(0, 100_000, **{name: getattr(self, name)}))

    def _keep_texts(self, name: str) -> None:
        """Accept one text or several, and keep a tuple."""
        value = getattr(self, name)
        if value is None:
            return
        texts = tuple(value) if isinstance(value, list | tuple) else (value,)
        if not all(isinstance(text, str) for text in texts):
            raise TypeError(f"{name} must be text or a list of texts, got {value!r}.")
        self._keep(name, texts)


@dataclass(frozen=True, repr=False)
class CSV(_Description):
    """A CSV or TSV table with options. Whatever is left at None is detected.

    Args:
        path: A file, folder, glob or URL. Files may be compressed.
        delimiter: The character between cells. A space stands for any run of spaces and tabs.
        decimal: The decimal mark, "." or ",".
        thousands: The mark between thousands: ",", ".", " " or "'".
        encoding: The text encoding, such as "cp1252", or a dict with one for each file's name. By
            default UTF-8, or what a byte-order mark says.
        quotes: Whether double quotes enclose cells, rather than being plain characters.
        trim: Whether spaces around a cell without quotes are padding. `Sample` takes them for
            that; `convert` does only if the first line is padded too.
        header: Whether the first row holds the columns' names.
        names: Names for the columns, in place of the header's.
        skip_rows: The number of lines above the table.
        skip_footer: The number of lines below the table.
        missing_values: More words that stand for an empty cell, such as "?".
        text_columns: Columns that are text even if they look like numbers.

    Example:
        >>> CSV("sales.csv", delimiter=";", decimal=",")
        CSV(path='sales.csv', delimiter=';', decimal=',')
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | Mapping[str, str] | None = None
    quotes: bool | None = None
    trim: bool | None = None
    header: bool | None = None
    names: Sequence[str] | None = None
    skip_rows: int | None = None
    skip_footer: int | None = None
    missing_values: Sequence[str] | None = None
    text_columns: Sequence[str] | None = None

    def __post_init__(self) -> None:
        self._keep_place("path")
        for name in ("names", "missing_values", "text_columns"):
            self._keep_texts(name)
        self._keep_counts("skip_rows", "skip_footer")
        for name in ("header", "quotes", "trim"):
            if getattr(self, name) is not None:
                self._keep(name, flag(**{name: getattr(self, name)}))
        if self.delimiter in ("\\t", "tab"):
            self._keep("delimiter", "\t")
        if self.delimiter is not None and not (
            isinstance(self.delimiter, str) and re.fullmatch(r"[\x01-\x09 !#-~]", self.delimiter)
        ):
            raise ValueError(
                f"delimiter must be one ASCII character, such as ';'; got {self.delimiter!r}."
            )
        one_of([".", ",", None], decimal=self.decimal)
        one_of([",", ".", " ", "'", None], thousands=self.thousands)
        if self.decimal is not None and self.decimal == self.thousands:
            raise ValueError(f"decimal and thousands cannot both be {self.decimal!r}.")
        named = self.encoding.values() if isinstance(self.encoding, Mapping) else [self.encoding]
        for encoding in named:
            _check_encoding(encoding)

    def encoding_of(self, path: str) -> str | None:
        """Give the encoding that was named for one of the files.

        Args:
            path: That file.

        Returns:
            The encoding, or None for the default.
        """
        if isinstance(self.encoding, Mapping):
            return next(
                (own for name, own in self.encoding.items() if path.endswith(f"/{name}")), None
            )
        return self.encoding


@dataclass(frozen=True, repr=False)
class Workbook(_Description):
    """A sheet of an Excel or OpenDocument workbook. Whatever is left at None is detected.

    Args:
        path: A file or URL.
        sheet: The sheet's name, or its position from 0. It is needed if several hold cells.
        header: Whether the table's first row holds the columns' names.
        skip_rows: The number of rows above the table.
        skip_footer: The number of rows below the table.

    Example:
        >>> Workbook("sales.xlsx", sheet="2024")
        Workbook(path='sales.xlsx', sheet='2024')
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    sheet: str | int | None = None
    header: bool | None = None
    skip_rows: int | None = None
    skip_footer: int | None = None

    def __post_init__(self) -> None:
        self._keep_place("path")
        self._keep_counts("skip_rows", "skip_footer")
        if not isinstance(self.sheet, str):
            self._keep_counts("sheet")
        if self.header is not None:
            self._keep("header", flag(header=self.header))


@dataclass(frozen=True, repr=False)
class TextLines(_Description):
    """Plain text as a table, with each line, even an empty one, in the column "text".

    Args:
        path: A file, glob or URL. Files may be compressed.
        encoding: The text encoding. By default UTF-8, or what a byte-order mark says.

    Example:
        >>> TextLines("corpus/*.txt")
        TextLines(path='corpus/*.txt')
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    encoding: str | None = None

    def __post_init__(self) -> None:
        self._keep_place("path")
        _check_encoding(self.encoding)


@dataclass(frozen=True, repr=False)
class SQL(_Description):
    """A table, view or query in a database.

    Args:
        url: A SQLAlchemy URL or engine, such as "sqlite:///shop.db".
        table_or_query: The name of a table or view, perhaps after its schema's, or a SELECT.
        key: The column or columns that order the rows and tell them apart. By default, a table's
            primary key.

    Example:
        >>> SQL("postgresql://ann:s3cret@db/shop", "orders")
        SQL(url='postgresql://ann:***@db/shop', table_or_query='orders')
    """

    url: str
    table_or_query: str
    _: KW_ONLY
    key: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        url = getattr(self.url, "url", self.url)  # of a SQLAlchemy engine
        if hasattr(url, "render_as_string"):
            self._keep("url", url.render_as_string(hide_password=False))
        if not isinstance(self.url, str) or not re.match(r"[\w+]+://", self.url):
            raise ValueError(
                "url must be a SQLAlchemy URL, such as 'sqlite:///shop.db' or "
                "'postgresql://user@host/shop'."
            )
        if not isinstance(self.table_or_query, str) or not self.table_or_query.strip():
            raise TypeError(
                f"table_or_query must be a table's name or a SELECT, got {self.table_or_query!r}."
            )
        self._keep_place("url")
        self._keep_texts("key")


@dataclass(frozen=True, repr=False, eq=False)
class Spark(_Description):
    """A Spark DataFrame with options. It is read from a Parquet copy, which is removed afterwards.

    Args:
        frame: A DataFrame of a classic or a Spark Connect session.
        key: The column or columns that order the rows. By default they keep the frame's order.
        folder: Where the executors write the copy. They and this process must all reach it. With
            a local master or Spark Connect, the default is a temporary folder.

    Example:
        >>> Spark(frame, key="id", folder="s3a://bucket/scratch")  # doctest: +SKIP
    """

    frame: Any
    _: KW_ONLY
    key: str | Sequence[str] | None = None
    folder: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if not is_frame_of("pyspark", self.frame):
            raise TypeError(f"frame must be a Spark DataFrame, got {type(self.frame).__name__}.")
        self._keep_texts("key")
        self._keep_place("folder")


#: The descriptions that a recipe can hold, by name.
STORED = {kind.__name__: kind for kind in (CSV, Workbook, TextLines, SQL)}


def is_stored(table: object) -> bool:
    """Whether it is a path, or a description of files or of a database."""
    return isinstance(table, (str, os.PathLike, *STORED.values()))


def _check_encoding(encoding: str | None) -> None:
    try:
        codecs.lookup(encoding or "utf-8")
    except LookupError:
        raise ValueError(
            f"encoding cannot be {encoding!r}; use a name such as 'utf-8' or 'cp1252'."
        ) from None
