"""The entry point: machine code that takes a call from Python's caller to a kernel."""
