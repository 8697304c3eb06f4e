"""`autotune.profile()`: where a program's time in kernels goes."""
