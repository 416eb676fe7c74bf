"""The handlers: one thin HTTP call for each tool in `policies/inventory/tools.json`."""

from collections.abc import Callable
from typing import Any

import httpx2

from policyengine import ToolError


def make_handlers(service: httpx2.Client) -> dict[str, Callable[..., Any]]:
    def send(method: str, path: str, **request: Any) -> Any:
        response = service.request(method, path, **request)
        # A 4xx proves that nothing changed. A timeout or a 5xx does not, so the engine records that call as `unknown`.
        if response.is_client_error:
            raise ToolError(response.json()["detail"])
        return response.raise_for_status().json()

    def adjust_stock(idempotency_key: str, **change: Any) -> Any:
        """The engine fills in `idempotency_key`; the model never sees it."""
        return send("POST", "/movements", json=change, headers={"Idempotency-Key": idempotency_key})

    return {
        "get_stock": lambda sku: send("GET", "/stock", params={"sku": sku}),
        "list_movements": lambda sku: send("GET", "/movements", params={"sku": sku}),
        "delete_product": lambda sku, reason: send("DELETE", "/stock", params={"sku": sku}),
        "adjust_stock": adjust_stock,
    }
