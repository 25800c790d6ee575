"""What Laneway reads from GitHub and writes to it. Blocking."""
