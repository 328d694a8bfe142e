"""A job as stages, each of which runs its passes and gives a value to the next."""
