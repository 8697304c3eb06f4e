"""A kernel as an object file and a header, for programs in C and C++."""
