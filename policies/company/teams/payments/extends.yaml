# yaml-language-server: $schema=../../../../schemas/policy.schema.json
# The security team reviews this file: it ties the policy to the base, and exceptions are granted by `name`.
version: 1
name: payments

extends:
  security:
    policy: ../../security
    parameters: {max_refund: 500}
    categories: {outbound: [mail_invoice]}
