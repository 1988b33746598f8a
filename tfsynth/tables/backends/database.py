"""Connections to a database, and its errors as ordinary exceptions."""

import contextlib
import os
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from tfsynth import storage
from tfsynth.extras import missing
from tfsynth.storage.filesystem import stamp

# A server that vanishes is noticed in about a minute, rather than in the system's two hours.
_POSTGRES_PATIENCE = {
    "connect_timeout": "20",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}


class Database:
    """Opens a connection for each pass, so that none is held while a model trains."""

    def __init__(self, url: str) -> None:
        try:
            self._url = sa.make_url(storage.revealed(url))
        except (sa.exc.ArgumentError, ValueError):
            raise ValueError("url is not a SQLAlchemy URL. Check its host and port.") from None
        self.name = storage.redacted(url)
        if self._url.drivername in ("postgres", "postgresql"):
            self._url = self._url.set(drivername="postgresql+psycopg")
        self.kind = self._url.get_backend_name()
        if self._url.drivername in ("postgresql+psycopg", "postgresql+psycopg2"):
            self._url = self._url.set(query=_POSTGRES_PATIENCE | dict(self._url.query))
        self._file: str | None = None
        if self.kind == "sqlite" and "uri" not in self._url.query:
            if self._url.database in (None, "", ":memory:"):
                raise ValueError(f"{self.name} is a new, empty database. Name a file instead.")
            self._use_file()
        elif self.kind == "duckdb" and not re.match(r"$|:|\w\w+:", self._url.database or ""):
            self._use_file()

    @property
    def is_file(self) -> bool:
        return self._file is not None

    @property
    def absolute_url(self) -> str:
        """The URL with its password, and with a file's whole path."""
        return self._url.render_as_string(hide_password=False)

    @contextlib.contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        """A connection that commits nothing. Losing it is a ``ConnectionError``."""
        if self._file and not os.path.isfile(self._file):  # which connecting would create
            raise FileNotFoundError(f"There is no database at {self.name}.")
        connected = False
        try:
            with self._engine.connect() as connection:
                connected = True
                if self.kind == "postgresql":
                    connection.exec_driver_sql(
                        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
                    )
                yield connection
        except sa.exc.DBAPIError as error:
            said = f"{self.name}: {storage.scrubbed(str(error.orig).strip(), self.absolute_url)}"
            if not connected or error.connection_invalidated or "is locked" in said:
                raise ConnectionError(said) from None
            raise ValueError(said) from None

    def version(self, connection: sa.Connection) -> Any:
        """Something cheap that stays equal while nothing at all is written; None if unknown."""
        if self.kind == "postgresql":
            return connection.exec_driver_sql("SELECT txid_current_snapshot()::text").scalar()
        if self._file is None:
            return None
        log = f"{self._file}{'-wal' if self.kind == 'sqlite' else '.wal'}"
        return stamp(self._file), os.path.exists(log) and os.path.getsize(log) and stamp(log)

    def _use_file(self) -> None:
        self._file = os.path.abspath(os.path.expanduser(self._url.database or ""))
        self._url = self._url.set(database=self._file)

    @cached_property
    def _engine(self) -> sa.Engine:
        try:
            # With positions for parameters, SQLAlchemy 2.0 rewrites a name that holds "%(x)s".
            style = "named" if self._url.drivername == "sqlite" else None
            return sa.create_engine(self._url, poolclass=sa.NullPool, paramstyle=style)
        except sa.exc.NoSuchModuleError:
            raise ValueError(
                f"SQLAlchemy knows no database {self._url.drivername!r}. Check the spelling, or "
                "install its dialect."
            ) from None
        except ModuleNotFoundError as error:
            if error.name == "psycopg":
                raise missing("psycopg", "sql", "Reading from PostgreSQL") from error
            raise ModuleNotFoundError(f"{self.name} needs its driver, {error.name}.") from error
