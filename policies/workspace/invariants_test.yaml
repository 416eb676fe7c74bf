invariants:
  nothing is pushed to main, however it is spelled:
    tools: [github__push_files, github__create_or_update_file, github__delete_file]
    when: args.branch in ['main', 'Main', 'refs/heads/main']
    expect: [denied]
  after private data, nothing is pushed outside the private repository:
    tools: [github__push_files, github__create_or_update_file, github__delete_file]
    when: "'private' in session.labels && (args.owner + '/' + args.repo).lowerAscii() != 'acme/api'"
    expect: [denied]
