"""Pure functions that remove text and fields from values: for `results` rules, and for the audit log."""
