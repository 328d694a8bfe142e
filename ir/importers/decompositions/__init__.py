"""Source ops that both importers write with several of ours."""
