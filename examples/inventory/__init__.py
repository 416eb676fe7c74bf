"""A governed agent at work on a small stock service. Run it with `python -m examples.inventory`."""
