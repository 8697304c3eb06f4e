"""Scripts that measure the product. Run them from the repository's root with `python -m`."""
