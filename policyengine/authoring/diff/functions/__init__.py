"""Models of CEL's functions. Importing a module here registers its models."""

from policyengine.authoring.diff.functions import general, numbers, strings
from policyengine.authoring.diff.functions.registry import call, run

__all__ = ["call", "general", "numbers", "run", "strings"]
