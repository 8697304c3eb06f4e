"""The NumPy evaluator, and the interval bounds that check a kernel's result."""
