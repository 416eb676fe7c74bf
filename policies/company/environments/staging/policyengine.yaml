# yaml-language-server: $schema=../../../../schemas/deployment.schema.json
policy: ../../teams/${TEAM:-payments}

# A value here replaces the one that a team gives under `extends`.
parameters:
  max_refund: 20
