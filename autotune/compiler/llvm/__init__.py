"""From loop nests to LLVM IR, and on to an object file."""
