"""Running on a GPU: its memory, other libraries' arrays in it, and launches."""
