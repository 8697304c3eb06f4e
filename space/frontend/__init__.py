"""From what a user writes to stages."""
