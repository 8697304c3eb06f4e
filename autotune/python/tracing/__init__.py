"""What `fuse` puts around a trace: proxies for captured values, and guards on what it read."""
