"""The policy compiler, from YAML files to rules that run.

`load` runs five stages, each a function in the module of its name, with immutable data between them:

| Stage       | Takes                              | Returns                                                   |
|-------------|------------------------------------|-----------------------------------------------------------|
| `parse`     | the text of each file              | a `ParsedFile` for each                                   |
| `link`      | the parsed files                   | one `Document`, with its symbol table                     |
| `check`     | the document and its `Tools`       | a `CheckedDocument`: typed trees, findings, quarantines   |
| `reconcile` | the previous check and the new one | the new one, with tools that loosen a rule in quarantine  |
| `compile`   | the reconciled check               | a `CompiledPolicy`                                        |

Only `compile` raises for a mistake in the policy, so that one run reports them all.

A policy may extend bases. `layers.read_document` parses and links each on its own, and the later stages carry them as
`bases`. `compile` merges the rules of all these layers, bases first.
"""

from policyengine.policy.inputs import (
    catalog_files,
    declared_parameters,
    files_under,
    input_paths,
    parameters_by_policy,
)
from policyengine.policy.kinds import parse_duration
from policyengine.policy.policy import Policy, load
from policyengine.policy.reader import read_yaml
from policyengine.policy.source import Node
from policyengine.policy.spec import json_schema

__all__ = [
    "Node",
    "Policy",
    "catalog_files",
    "declared_parameters",
    "files_under",
    "input_paths",
    "json_schema",
    "load",
    "parameters_by_policy",
    "parse_duration",
    "read_yaml",
]
