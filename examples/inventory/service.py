"""The stock service: an ordinary HTTP API that knows nothing of agents or policies."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, Header, HTTPException
from pydantic import BaseModel


class Change(BaseModel):
    sku: str
    delta: int
    reason: str


def make_app() -> FastAPI:
    app = FastAPI(title="Stock")
    stock = {"SKU-8821": 7, "SKU-1001": 240}
    applied: dict[str, Change] = {}  # by idempotency key

    def level(sku: str) -> dict[str, Any]:
        if sku not in stock:
            raise HTTPException(404, f"There is no product {sku}.")
        return {"sku": sku, "quantity": stock[sku]}

    @app.get("/stock")
    async def get_stock(sku: str) -> dict[str, Any]:
        return level(sku)

    @app.delete("/stock")
    async def delete_product(sku: str) -> dict[str, Any]:
        level(sku)
        del stock[sku]
        return {"deleted": sku}

    @app.get("/movements")
    async def list_movements(sku: str) -> list[Change]:
        return [change for change in applied.values() if change.sku == sku]

    @app.post("/movements")
    async def adjust_stock(change: Change, idempotency_key: Annotated[str, Header()]) -> dict[str, Any]:
        if idempotency_key not in applied:
            if level(change.sku)["quantity"] + change.delta < 0:
                raise HTTPException(409, f"Only {stock[change.sku]} are in stock.")
            stock[change.sku] += change.delta
            applied[idempotency_key] = change
        return level(change.sku)

    return app


@contextmanager
def serving() -> Iterator[str]:
    """Run a fresh service on a free loopback port, and yield its URL."""
    server = uvicorn.Server(uvicorn.Config(make_app(), log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:  # it queues requests until the server is up
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
