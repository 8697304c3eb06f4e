"""The named passes over loop nests, one a file."""
