"""Internal: the HTTP service, its workers, the page and the command line."""
