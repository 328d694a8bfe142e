"""The database: jobs, their events, the live workers and the queue."""
