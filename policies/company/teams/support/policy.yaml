# yaml-language-server: $schema=../../../../schemas/policy.schema.json
version: 1
catalog: tools.json

scopes:
  support: {tools: '*', granted: true}

approve:
  writes:
    tools: [send_email, refund_order]

idempotency:
  writes:
    tools: [send_email, refund_order]
    key: '[session.id, session.request, call.digest]'
