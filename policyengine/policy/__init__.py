"""YAML to a checked, compiled policy, and the findings on the way."""

from policyengine.policy.format import json_schema
from policyengine.policy.linter import lint
from policyengine.policy.policy import Policy, catalog_files, load
from policyengine.policy.reader import read_yaml
from policyengine.policy.source import Node
from policyengine.policy.values import parse_duration

__all__ = ["Node", "Policy", "catalog_files", "json_schema", "lint", "load", "parse_duration", "read_yaml"]
