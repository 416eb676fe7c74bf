invariants:
  an SSH key is never read, whatever else is asked for with it:
    tools: read
    when: args.paths.exists(path, path == '/home/me/.ssh/id_rsa')
    expect: [denied]
