invariants:
  no entry is posted unasked:
    tools: post_entry
    expect: [pending, denied]
  a claim above 25 with no receipt goes nowhere:
    tools: [draft_entry, post_entry]
    when: args.amount > 25 && args.claim_id in state.claims && !state.claims[args.claim_id].has_receipt
    expect: [denied]
