"""The tuning log as one HTML page."""
