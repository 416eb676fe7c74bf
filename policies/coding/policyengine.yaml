# The deployment file for a coding agent's hook.
policy: .
