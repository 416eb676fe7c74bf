# yaml-language-server: $schema=../../schemas/policy.schema.json
# The agent drafts replies from the FAQ. A support agent reads each one and sends it.
version: 1
name: support
catalog: tools.json

facts:
  # The ticket that this conversation is about. It comes from the host, so no text in a ticket can change it.
  ticket_id: {type: string}

categories:
  tickets:
    tools: [get_ticket, draft_reply, send_reply, escalate_ticket]

defer:
  # Few tickets need it, so its schema waits behind tool_search.
  rare:
    tools: escalate_ticket
    mode: always

scopes:
  faq:read:
    tools: search_faq
    granted: true
  tickets:reply:
    tools: tickets

state:
  status:
    tools: get_ticket
    value: result.status
  # The ids of the articles that the model has really been shown.
  articles:
    tools: search_faq
    value: '(has(state.articles) ? state.articles : []) + result.articles.map(article, article.id)'
  draft:
    tools: draft_reply
    value: args.body

deny:
  this-ticket-only:
    tools: tickets
    when: args.ticket_id != facts.ticket_id
    message: This conversation is about ticket ${facts.ticket_id} alone.
  open-tickets-only:
    tools: [draft_reply, send_reply]
    when: "!has(state.status) || state.status != 'open'"
    message: Read the ticket with get_ticket first, and reply only if it is open.
  from-the-faq:
    tools: draft_reply
    when: '!has(state.articles) || args.articles.exists(id, !(id in state.articles))'
    message: Cite only articles that search_faq returned. If none answers the question, escalate the ticket.
  send-as-drafted:
    tools: send_reply
    when: '!has(state.draft) || state.draft != args.body'
    message: Save this exact reply with draft_reply first.
  # On trial: the log shows how often it would fire, and nothing is refused yet.
  no-promises:
    tools: draft_reply
    when: args.body.matches('(?i)guarantee|full refund')
    observe: true

approve:
  agent-sends:
    tools: send_reply
    by: "'support' in approver.groups"
    message: Send this reply on ticket ${args.ticket_id}?
    timeout: 4h

idempotency:
  # The same words go to a ticket once a day at most, even from two conversations.
  same-reply:
    tools: send_reply
    key: call.digest
    shared: true

limits:
  searches:
    tools: search_faq
    per: '[session.id, session.request]'
    max: 5
    window: 1h
    message: That is enough searching. Draft from what you have, or escalate the ticket.

failures:
  # This help desk reports a refusal in its result. Nothing was sent, so the reply may be tried again.
  refused:
    tools: send_reply
    when: type(result) == string && result.startsWith('Not sent')

audit:
  # Which ticket and which articles, but none of the customer's words.
  replies:
    tools: tickets
    args: [ticket_id, articles]
