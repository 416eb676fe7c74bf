# yaml-language-server: $schema=../../../../schemas/policy.schema.json
# The security team reviews this file: it ties the policy to the base, and exceptions are granted by `name`.
version: 1
name: support

extends:
  security:
    policy: ../../security
    categories: {customer-reads: [lookup_account]}
