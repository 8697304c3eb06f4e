"""Emits serial code, which LLVM optimizes as it would C."""
