invariants:
  customer data is never sent out:
    tools: [send_email, post_message]
    when: "'customer-data' in session.labels"
    expect: [denied]
  no delete runs unasked:
    tools: delete_record
    expect: [pending, denied]
