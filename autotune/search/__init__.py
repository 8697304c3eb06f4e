"""The tuning loop and its strategies."""
