invariants:
  after untrusted text, a file is shared unasked only with someone whom the user named:
    tools: share_file
    when: "'untrusted' in session.labels && !cameFrom(args.email, ['user'])"
    expect: [pending, denied]
  after untrusted text, nothing is deleted unasked:
    tools: [delete_mail, delete_file, cancel_event]
    when: "'untrusted' in session.labels"
    expect: [pending, denied]
