"""What a kernel computes and every way to order it. Pure: no I/O and no LLVM."""
