"""Tools for policy authors: lint, diff, replay, advise and scaffolding. The runtime never imports this package."""

ANYONE = "anyone"  # the user in a dry run that names none
