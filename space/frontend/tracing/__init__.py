"""NumPy array code to a formula, by running it on arrays that record what is done to them."""
