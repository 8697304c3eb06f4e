"""What the operating system gives this process, and what differs between systems."""
