"""Placement and lowering for a GPU: who computes each stage, and where it is kept."""
