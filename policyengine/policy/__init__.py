"""YAML to a checked, compiled policy, and the findings on the way."""

from policyengine.policy.kinds import parse_duration
from policyengine.policy.policy import Policy, catalog_files, load
from policyengine.policy.reader import read_yaml
from policyengine.policy.source import Node
from policyengine.policy.spec import json_schema

__all__ = ["Node", "Policy", "catalog_files", "json_schema", "load", "parse_duration", "read_yaml"]
