"""Generates the OpenAPI document from the operations, bodies and error codes that the server itself uses."""

from __future__ import annotations

import re
from typing import Any

import msgspec

from policyengine.integrations.api.bodies import ErrorResponse
from policyengine.integrations.api.errors import CODES
from policyengine.integrations.api.operations import OPERATIONS, Operation

_REFERENCE = "#/components/schemas/{name}"


def openapi_document() -> dict[str, Any]:
    """Return the API's description in OpenAPI 3.1."""
    bodies = [body for operation in OPERATIONS for body in (operation.request, operation.response)]
    _, schemas = msgspec.json.schema_components([*bodies, ErrorResponse], ref_template=_REFERENCE)
    errors = _error_responses()
    return {
        "openapi": "3.1.0",
        "info": {"title": "policyengine HTTP API", "version": "1"},
        "security": [{"hostToken": []}],
        "paths": {operation.path: {"post": _describe(operation, list(errors))} for operation in OPERATIONS},
        "components": {
            "schemas": schemas,
            "responses": errors,
            "securitySchemes": {"hostToken": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe(operation: Operation, error_statuses: list[str]) -> dict[str, Any]:
    names = re.findall(r"\{(\w+)\}", operation.path)
    success = {"description": "The answer, which may be a denial.", "content": _content(operation.response)}
    errors = {status: {"$ref": f"#/components/responses/{status}"} for status in error_statuses}
    return {
        "operationId": operation.run.__name__,
        "summary": operation.run.__doc__,
        "parameters": [{"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in names],
        "requestBody": {"required": True, "content": _content(operation.request)},
        "responses": {"200": success, **errors},
    }


def _error_responses() -> dict[str, Any]:
    meanings: dict[str, list[str]] = {}
    for code, (status, meaning) in CODES.items():
        meanings.setdefault(str(status), []).append(f"`{code}`: {meaning}")
    content = _content(ErrorResponse)
    return {status: {"description": " ".join(lines), "content": content} for status, lines in meanings.items()}


def _content(body: type) -> dict[str, Any]:
    return {"application/json": {"schema": {"$ref": _REFERENCE.format(name=body.__name__)}}}
