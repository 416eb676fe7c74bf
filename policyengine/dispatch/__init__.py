"""What may run. `decision.judge` holds the order of the checks and `runner.dispatch` the life of a call."""
