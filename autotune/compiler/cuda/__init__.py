"""The GPU back end: its own passes, and PTX by way of LLVM."""
