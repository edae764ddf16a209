"""From settings to a report: the run loop, the cache, and repeating a stored result."""
