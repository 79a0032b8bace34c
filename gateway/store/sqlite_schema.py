"""The tables of a SQLite store, and how a file of an earlier format gets them."""

from __future__ import annotations

import sqlite3

from gateway.store.base import check_format

FORMAT = 3


def cost_of(size: str) -> str:
    """SQL for the most that a row takes on disk, with its indexes and the rest of a last page."""
    return f"({size} + min({size}, 2048) + 400)"


# The step at n takes a file from format n to the next. A new file has format 0.
_STEPS = (
    """
    CREATE TABLE responses (
        key TEXT PRIMARY KEY, expires REAL NOT NULL, tip TEXT NOT NULL, record BLOB NOT NULL
    );
    CREATE TABLE segments (id TEXT PRIMARY KEY, parent TEXT NOT NULL, items BLOB NOT NULL);
    CREATE INDEX responses_by_expiry ON responses (expires);
    CREATE INDEX responses_by_tip ON responses (tip);
    CREATE INDEX segments_by_parent ON segments (parent)
    """,
    """
    ALTER TABLE responses RENAME TO records;
    ALTER TABLE records RENAME COLUMN tip TO history;
    ALTER TABLE records ADD COLUMN echo TEXT NOT NULL DEFAULT '';
    CREATE INDEX responses_by_echo ON records (echo)
    """,
    f"""
    CREATE TABLE usage (owner TEXT PRIMARY KEY, bytes INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE reservations (
        key TEXT PRIMARY KEY, owner TEXT NOT NULL, bytes INTEGER NOT NULL, expires REAL NOT NULL
    ) WITHOUT ROWID;
    CREATE TABLE former_owners (owner TEXT, former TEXT, PRIMARY KEY (owner, former)) WITHOUT ROWID;
    CREATE TABLE adapter_names (entry TEXT PRIMARY KEY, expires REAL NOT NULL) WITHOUT ROWID;
    WITH RECURSIVE owned (owner, history, echo, size) AS (
        SELECT substr(key, 1, instr(key, ':') - 1), history, echo, length(record) FROM records
    ), held (owner, id) AS (
        SELECT owner, history FROM owned
        UNION SELECT owner, echo FROM owned
        UNION SELECT owner, parent FROM held JOIN segments USING (id)
    ), sizes (owner, size) AS (
        SELECT owner, size FROM owned
        UNION ALL SELECT owner, length(items) FROM held JOIN segments USING (id)
    ) INSERT INTO usage SELECT owner, sum({cost_of("size")}) FROM sizes GROUP BY owner
    """,
)


def format_of(db: sqlite3.Connection) -> int:
    found: int = db.execute("PRAGMA user_version").fetchone()[0]
    check_format(found, FORMAT)
    return found


def upgrade(db: sqlite3.Connection) -> None:
    """Upgrade in one transaction. The format is read under its lock, as others may upgrade too."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        for step in _STEPS[format_of(db) :]:
            for statement in step.split(";"):
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {FORMAT}")
