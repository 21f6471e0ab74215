"""The tables of history.db. Text from outside only ever reaches them as a bound value."""

FILE_NAME = "history.db"
VERSION = 1

# Every table hangs on `steps`, so dropping the oldest steps bounds them all.
SCHEMA = f"""
BEGIN;
CREATE TABLE steps (
    step INTEGER PRIMARY KEY, time_s REAL NOT NULL, span_s REAL NOT NULL,
    virtual_clock INTEGER NOT NULL, simulated INTEGER NOT NULL, mode TEXT NOT NULL,
    reward REAL, watts REAL, idle_watts REAL, other_watts REAL, calibrated INTEGER,
    late INTEGER NOT NULL, changed INTEGER NOT NULL, error TEXT
);
CREATE INDEX steps_by_time ON steps (time_s);
CREATE TABLE snapshots (step INTEGER PRIMARY KEY, zlib_json BLOB NOT NULL);
CREATE TABLE samples (
    step INTEGER NOT NULL, vm TEXT NOT NULL, role TEXT NOT NULL,
    memory_mib INTEGER NOT NULL, used_memory_mib REAL, vcpus INTEGER NOT NULL, cpu_use REAL,
    weight INTEGER, throughput REAL, response_ms REAL, sla_ms REAL, late INTEGER,
    score REAL, score_basis TEXT NOT NULL, penalty REAL, watts REAL,
    PRIMARY KEY (step, vm)
) WITHOUT ROWID;
CREATE TABLE changes (
    step INTEGER NOT NULL, time_s REAL NOT NULL, vm TEXT, resource TEXT, old INTEGER, new INTEGER,
    actor TEXT NOT NULL, applied INTEGER NOT NULL, reason TEXT NOT NULL, refusal TEXT,
    predicted_response_ms REAL, predicted_throughput REAL
);
CREATE INDEX changes_by_step ON changes (step);
PRAGMA user_version = {VERSION};
COMMIT;
"""
TABLES = ("steps", "snapshots", "samples", "changes")
