"""Checking and timing candidates in child processes."""
