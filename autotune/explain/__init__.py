"""Shows what the compiler made of a variant: its listings, each loop's fate, and its speed."""
