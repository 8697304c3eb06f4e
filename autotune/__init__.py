"""Tuned machine code for NumPy loop nests."""
