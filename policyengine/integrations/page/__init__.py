"""The approval page: rendered on the server, and usable without its script. Needs the `serve` extra."""

from policyengine._extras import needs_extra

with needs_extra("serve"):
    from policyengine.integrations.page.app import create_app

__all__ = ["create_app"]
