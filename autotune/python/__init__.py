"""Python functions as kernels: the decorators, and `file.py:function`."""
