"""Schedule steps, their legality, their text form and holes."""
