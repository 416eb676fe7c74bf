"""Tools for policy authors: lint, diff, replay, advise and scaffolding. The runtime never imports this package."""
