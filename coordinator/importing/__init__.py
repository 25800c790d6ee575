"""`laneway import`: a plan from another tool's task list, or from GitHub's issues."""
