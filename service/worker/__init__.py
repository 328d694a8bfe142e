"""The workers, which run each job in a process of its own."""
