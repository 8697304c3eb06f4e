"""The tuning log: every trial, in SQLite."""
