# yaml-language-server: $schema=../../../../schemas/test.schema.json
parameters: {max_refund: 500, delete_approvers: team-leads}
session: {user: ana, scopes: payments:write}

tests:
  a small refund runs once, a larger one asks, and the base refuses the rest:
    - {call: refund_order, args: {order_id: O-1, amount: 100}, expect: ok}
    - {repeat: last, expect: duplicate, ran: false}
    - {repeat: last, args: {amount: 500}, expect: pending, rule: approve.refund}
    - {repeat: last, args: {amount: 501}, expect: denied, rule: security/deny.large-refund}

  the month-end run has an exception:
    - session: {user: month-end-batch}
    - {call: refund_order, args: {order_id: O-1, amount: 4000}, expect: ok, excepted: security/exceptions.SEC-142}

  an invoice is outbound:
    - {call: mail_invoice, args: {order_id: O-1, to: kim@example.org}, expect: pending, rule: approve.outside-invoice}
    - {call: get_customer, args: {customer_id: C-1}, expect: ok}
    - {call: mail_invoice, args: {order_id: O-1, to: ap@example.com}, expect: denied, rule: security/deny.leak}

  the base asks before a card is deleted:
    - {call: delete_card, args: {card_id: K-1}, expect: pending, rule: security/approve.deletes}
