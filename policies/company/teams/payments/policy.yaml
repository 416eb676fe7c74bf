# yaml-language-server: $schema=../../../../schemas/policy.schema.json
version: 1
catalog: tools.json

scopes:
  payments:read: {tools: get_customer, granted: true}
  payments:write: {tools: [refund_order, mail_invoice, delete_card]}

approve:
  refund:
    tools: refund_order
    when: args.amount > 100 && session.user != 'month-end-batch'
    message: Refund ${args.amount} on order ${args.order_id}?
  outside-invoice:
    tools: mail_invoice
    when: "!args.to.endsWith('@example.com')"
    message: Send the invoice for ${args.order_id} to ${args.to}?

idempotency:
  writes:
    tools: [refund_order, mail_invoice, delete_card]
    key: '[session.id, session.request, call.digest]'
