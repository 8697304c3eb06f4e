"""How long a test waits before it takes work for a hang."""

import os

SLOWDOWN = float(os.environ.get("SLOWDOWN", 1))  # set under an emulator
