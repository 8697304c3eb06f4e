"""Measures the search itself: on recorded timings, on live runs, and under abuse."""
