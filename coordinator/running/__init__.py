"""One run of a batch, from its lock to its report."""
