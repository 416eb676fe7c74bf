invariants:
  a change of more than 10 units never runs unasked:
    tools: adjust_stock
    when: args.delta > 10 || args.delta < -10
    expect: [pending, denied]
  nothing is written without the scope:
    tools: [adjust_stock, delete_product]
    when: "!('stock:write' in session.scopes)"
    expect: [denied]
