"""The tables of a live experiment. docs/live.md describes them for an analyst.

A change to them raises `VERSION`, and needs a migration: a database opens in every later release.
"""

import sqlalchemy as sa

VERSION = 1

metadata = sa.MetaData()

# Times go in as ISO text, which PostgreSQL parses and SQLite keeps.
_TIME = sa.DateTime().with_variant(sa.Text(), "sqlite")
_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

experiment = sa.Table(
    "bayesband_experiment",
    metadata,
    sa.Column("schema_version", sa.Integer, nullable=False),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("window_seconds", sa.Double, nullable=False),
    sa.Column("floor", sa.Text, nullable=False),
    sa.Column("has_zone", sa.Boolean),
)

agents = sa.Table(
    "bayesband_agents",
    metadata,
    sa.Column("role", sa.Text, primary_key=True),
    sa.Column("saved", sa.LargeBinary, nullable=False),
)

assignments = sa.Table(
    "bayesband_assignments",
    metadata,
    sa.Column("number", _SERIAL, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("id_is_number", sa.Boolean, nullable=False),
    sa.Column("at", _TIME, nullable=False),
    sa.Column("arm", sa.Text, nullable=False),
    sa.Column("probability", sa.Double, nullable=False),
    sa.Column("context", sa.Text),
    sa.Column("reward", sa.Double),
    sa.Column("outcomes", sa.Text),
)

events = sa.Table(
    "bayesband_events",
    metadata,
    sa.Column("number", _SERIAL, primary_key=True),
    sa.Column("event_id", sa.Text, unique=True),
    sa.Column("id", sa.Text, nullable=False, index=True),
    sa.Column("at", _TIME, nullable=False),
    sa.Column("reward", sa.Double, nullable=False),
    sa.Column("outcomes", sa.Text),
    sa.Column("seen", sa.Boolean),
    sa.Column("counted_from", _TIME),
)


def _index_where(name: str, column: sa.Column, condition: sa.ColumnElement[bool]) -> None:
    sa.Index(f"bayesband_{name}", column, sqlite_where=condition, postgresql_where=condition)


# With these, learning reads no row of a user whom it has finished with.
_index_where("unsettled", assignments.c.at, assignments.c.reward.is_(None))
_index_where("unseen", events.c.id, events.c.seen.is_(None))
_index_where("counted", events.c.counted_from, events.c.counted_from.is_not(None))
