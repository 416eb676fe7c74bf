"""Models of CEL's functions. Importing a module here registers its models."""

from policyengine.authoring.diff.functions import general, numbers, shell, strings
from policyengine.authoring.diff.functions.registry import call, run

__all__ = ["call", "general", "numbers", "run", "shell", "strings"]
