"""Any agent that speaks version 1 of the Agent Client Protocol, as a host."""
