"""The HTTP API, for hosts in any language that run their tools themselves. `app.create_app` builds it.

Only `app` needs Starlette, so the OpenAPI document can be generated without the `serve` extra.
"""
