"""What is stored of a batch and where, and what that adds up to."""
