"""Making a worktree fit to run commands in, for lanes and for clean checkouts alike."""
