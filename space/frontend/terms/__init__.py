"""What both Python front ends build: typed terms, sizes and equations, printed as a formula."""
