"""How a call of a decorated function finds its translation.

A dispatch table compares the arguments' types and sizes. Its case for a translation checks the
guards and calls the kernel, whose own table picks the variant.
"""
