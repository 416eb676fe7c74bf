invariants:
  no email or refund goes out unasked:
    tools: [send_email, refund_order]
    expect: [pending, denied]
