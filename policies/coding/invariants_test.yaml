invariants:
  a write outside the workspace never runs unasked:
    tools: write
    when: args.paths.exists(path, !pathWithin(path, facts.workspace))
    expect: [pending, denied]
