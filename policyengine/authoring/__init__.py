"""Tools for policy authors: lint, replay, advise and scaffolding. The runtime never imports this package."""
