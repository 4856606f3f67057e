"""Connecting to an experiment's database, and turning what goes wrong there into plain errors."""

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from bayesband.live import schema


class DatabaseError(OSError, ValueError):
    """The database could not be used. The call that met it has changed nothing."""


class Database:
    """An SQLite file or a PostgreSQL database. Threads may share one."""

    def __init__(self, database: Any, timeout: float) -> None:
        url = _read_url(database)
        self.is_sqlite, self._timeout = url.get_backend_name() == "sqlite", timeout
        self.name = url.database if self.is_sqlite else url.render_as_string(hide_password=True)
        try:
            # A server may drop a connection that has been idle for hours.
            options = {"connect_args": {"timeout": timeout}} if self.is_sqlite else {}
            self._engine = sa.create_engine(
                url, hide_parameters=True, pool_pre_ping=not self.is_sqlite, **options
            )
        except ImportError as error:
            raise ValueError(
                f"{self.name} needs the driver {error.name}. For PostgreSQL, install bayesband "
                "with "
                'its extra "postgres".'
            ) from None

    def close(self) -> None:
        """Close the connections. A later call opens another."""
        self._engine.dispose()

    @contextlib.contextmanager
    def connect(self, writes: bool = False) -> Iterator[sa.Connection]:
        """Yield a connection. What it `writes` is committed at the end, whole or not at all."""
        try:
            with self._engine.connect() as connection:
                if not self.is_sqlite:
                    limit = sa.func.set_config("lock_timeout", f"{self._timeout:f}s", True)
                    connection.execute(sa.select(limit))
                elif writes:
                    # SQLite waits for its lock only if the transaction has not begun by reading.
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
                if writes:
                    connection.commit()
        except sa.exc.DBAPIError as error:
            raise DatabaseError(self._explain(error.orig)) from error

    def create_tables(self, settings: Mapping[str, Any], agents: Mapping[str, bytes]) -> None:
        """Make the experiment's tables, in a database that has no others."""
        if self.is_sqlite and not Path(self.name or "").resolve().parent.is_dir():
            raise ValueError(
                f"Cannot create {self.name}. Give a file name in a folder that exists."
            )
        with self.connect() as connection:
            self._require_empty(connection)
            if self.is_sqlite:
                # Reading and writing then do not wait for each other.
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        with self.connect(writes=True) as connection:
            self._require_empty(connection)
            schema.metadata.create_all(connection, checkfirst=False)
            row = {"schema_version": schema.VERSION, "revision": 0, **settings}
            connection.execute(schema.experiment.insert(), row)
            write_agents(connection, agents)

    def read_settings(self) -> Any:
        """Return the experiment's row, or refuse a database that holds none that we can read."""
        if self.is_sqlite and not Path(self.name or "").is_file():
            raise ValueError(f"There is no file {self.name}. Check the path, or call create.")
        with self.connect() as connection:
            if not sa.inspect(connection).has_table(schema.experiment.name):
                raise ValueError(
                    f"{self.name} holds no bayesband experiment. Check that it is the database "
                    "you meant, or call create on an empty one."
                )
            self.require_version(connection.scalar(sa.select(schema.experiment.c.schema_version)))
            return connection.execute(schema.experiment.select()).one()

    def require_version(self, version: int | None) -> None:
        """Refuse a schema that this release cannot read."""
        if version != schema.VERSION:
            raise ValueError(
                f"{self.name} has schema version {version}, and this bayesband reads version "
                f"{schema.VERSION}. If a newer one wrote it, upgrade."
            )

    def insert_new(
        self, connection: sa.Connection, table: sa.Table, key: str, columns: Mapping[str, Sequence]
    ) -> int:
        """Insert the rows whose `key` is not there yet, and return how many those were."""
        names = tuple(name for name in table.columns.keys() if name in columns)  # noqa: SIM118
        rows = list(zip(*(columns[name] for name in names), strict=True))
        if self.is_sqlite:
            # SQLAlchemy's work on each row would take longer than SQLite's.
            return connection.exec_driver_sql(_compile_for_sqlite(table, key, names), rows).rowcount
        # Two batches that take their locks in one order cannot deadlock.
        rows.sort(key=lambda row: row[names.index(key)] or "")
        statement = postgresql.insert(table).on_conflict_do_nothing(index_elements=[key])
        values = [dict(zip(names, row, strict=True)) for row in rows]
        return connection.execute(
            statement.execution_options(preserve_rowcount=True), values
        ).rowcount

    def _require_empty(self, connection: sa.Connection) -> None:
        tables = sa.inspect(connection).get_table_names()
        if schema.experiment.name in tables:
            raise ValueError(f"{self.name} already holds an experiment. Use LiveExperiment.open.")
        if tables:
            raise ValueError(
                f"{self.name} is not empty: it has the table {tables[0]!r}. Give the experiment a "
                "file, a database or a PostgreSQL schema of its own."
            )

    def _explain(self, error: Any) -> str:
        cause = str(error).strip().partition("\n")[0]
        if "locked" in cause or getattr(error, "sqlstate", None) == "55P03":
            return (
                f"{self.name} stayed locked by another connection for {self._timeout:g} seconds, "
                "so nothing was changed. End that transaction and try again, or raise timeout=."
            )
        return (
            f"{self.name} cannot be used as an experiment's database, so nothing was changed: "
            f"{cause}. Check that it is the one you meant, and that it can be reached and written."
        )


def write_agents(connection: sa.Connection, agents: Mapping[str, bytes]) -> None:
    """Store these saved agents by role, in place of any earlier ones."""
    connection.execute(schema.agents.delete().where(schema.agents.c.role.in_(list(agents))))
    rows = [{"role": role, "saved": saved} for role, saved in agents.items()]
    connection.execute(schema.agents.insert(), rows)


@functools.cache
def _compile_for_sqlite(table: sa.Table, key: str, names: tuple[str, ...]) -> str:
    """Return the text of an insert of new keys, with a placeholder for each of these columns."""
    statement = sqlite.insert(table).on_conflict_do_nothing(index_elements=[key])
    return statement.compile(dialect=sqlite.dialect(), column_keys=list(names)).string


def _read_url(database: Any) -> sa.URL:
    if not isinstance(database, str | os.PathLike | sa.URL) or database == "":
        raise ValueError(f"database is {database!r}. Give the path of an SQLite file, or a URL.")
    if isinstance(database, os.PathLike) or (isinstance(database, str) and "://" not in database):
        return sa.URL.create("sqlite", database=os.path.abspath(database))
    try:
        url = sa.make_url(database)
    except (sa.exc.ArgumentError, ValueError):
        raise ValueError(
            "The URL cannot be read. Write postgresql://user:password@host/name."
        ) from None
    if url.drivername in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    is_file = url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:")
    if not (is_file or url.get_backend_name() == "postgresql"):
        raise ValueError(
            f"{url} is neither an SQLite file nor a PostgreSQL database. Give one of those."
        )
    return url
