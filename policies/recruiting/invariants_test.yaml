invariants:
  demographics are never read:
    tools: get_application
    when: args.include_demographics
    expect: [denied]
  no email is sent unasked:
    tools: send_email
    expect: [pending, denied]
