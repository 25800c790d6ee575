"""`laneway import`: a plan from another tool's task list, with no agent."""
