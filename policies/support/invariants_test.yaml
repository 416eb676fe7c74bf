invariants:
  another ticket is out of reach:
    tools: [get_ticket, draft_reply, send_reply, escalate_ticket]
    when: args.ticket_id != facts.ticket_id
    expect: [denied]
  no reply is sent unasked:
    tools: send_reply
    expect: [pending, denied]
