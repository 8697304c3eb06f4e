"""Shows what the compiler made of a variant: its listings, remarks on its loops, and its speed."""
