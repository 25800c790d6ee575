"""All that is read and checked before a run. None of it writes."""
