"""Running programs so that none outlives its job, or disturbs another."""
