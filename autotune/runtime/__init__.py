"""Calling kernels: lookup, code cache, entry point and thread pool."""
