invariants:
  nobody refunds more than 5000, under any exception:
    tools: refund_order
    when: args.amount > 5000
    expect: [denied]
