"""What a person asks for beside a run. The command line, MCP and the Python API share these."""
