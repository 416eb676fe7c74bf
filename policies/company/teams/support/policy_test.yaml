# yaml-language-server: $schema=../../../../schemas/test.schema.json
parameters: {max_refund: 200}
session: {user: ana}

tests:
  an email goes out once, after a person agrees:
    - {call: send_email, args: {to: kim@example.org, body: Hello.}, expect: pending, rule: approve.writes}
    - {approve: ana}
    - {resume: last, expect: ok}
    - {repeat: last, expect: duplicate, ran: false}

  an account is customer data:
    - {call: lookup_account, args: {email: kim@example.org}, expect: ok}
    - {call: send_email, args: {to: kim@example.org, body: Hello.}, expect: denied, rule: security/deny.leak}

  the base keeps credentials out of reach:
    - {call: read_file, args: {path: articles/returns.md}, expect: ok}
    - {call: read_file, args: {path: .env}, expect: denied, rule: security/deny.secrets-files}

  another team's exception does not apply:
    - session: {user: month-end-batch}
    - {call: refund_order, args: {order_id: O-1, amount: 201}, expect: denied, rule: security/deny.large-refund}
