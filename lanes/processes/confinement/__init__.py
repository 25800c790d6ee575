"""Confining a job: one value that says what it may do, and the three mechanisms that enforce it."""
