"""Indices, expressions, stages and loop nests."""
