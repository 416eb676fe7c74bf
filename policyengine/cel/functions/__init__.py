"""The functions that expressions can call. Every module in this package is imported, and defines its own."""

from __future__ import annotations

from importlib import import_module
from pkgutil import iter_modules

from policyengine.cel.functions.registry import FUNCTIONS, Call, Function

__all__ = ["FUNCTIONS", "Call", "Function"]

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
