"""Functions that are not one kernel: compiled whole, or as parts between statements of Python."""
