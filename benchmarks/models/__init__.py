"""Real models in plain NumPy, their peers, and the scripts that race them."""
