"""The functions that expressions can call. Each module adds its own to the registry when it is imported."""
