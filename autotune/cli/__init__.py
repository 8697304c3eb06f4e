"""The autotune command."""
