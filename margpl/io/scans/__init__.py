"""A scan whatever its format: its windows, times and conventions, and its system model."""
