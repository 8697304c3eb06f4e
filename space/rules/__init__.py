"""From stages and a CPU to spaces, the default schedule and features."""
