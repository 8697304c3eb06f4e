"""Facts about indices and stages: ranges, dependence, and what may be overwritten."""
