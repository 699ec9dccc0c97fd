"""Pure functions on arrays and tables: search, stopping, verdicts, the best set and dispatch."""
