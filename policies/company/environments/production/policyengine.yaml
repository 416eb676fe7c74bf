# yaml-language-server: $schema=../../../../schemas/deployment.schema.json
policy: ../../teams/${TEAM:-payments}
store: ${DATABASE_URL}
audit: stderr

# Each team keeps its own `max_refund`, and none chooses who approves a delete.
parameters:
  delete_approvers: security
