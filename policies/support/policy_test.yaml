# yaml-language-server: $schema=../../schemas/test.schema.json
session:
  user: ana
  scopes: tickets:reply
  facts: {ticket_id: T-1}
results:
  get_ticket: {status: open, text: How do I reset my password?}
  search_faq: {articles: [{id: faq-7, text: Choose Forgot password.}]}

setup:
  - {call: get_ticket, args: {ticket_id: T-1}, expect: ok, name: read}
  - {call: search_faq, args: {query: password}, expect: ok, name: search}

tests:
  a reply from the FAQ goes out once, when a person sends it:
    - &draft
      call: draft_reply
      args: &reply {ticket_id: T-1, body: Choose Forgot password., articles: [faq-7]}
      expect: ok
      observed: []
      logged: [ticket_id, articles]
    - &send {call: send_reply, args: {ticket_id: T-1, body: Choose Forgot password.}, expect: pending}
    - {approve: ben, groups: sales, expect: refused}
    - &agree {approve: ana, groups: support}
    - {resume: last, expect: ok}
    - {repeat: last, expect: duplicate, ran: false}

  an answer after four hours is too late:
    - *draft
    - *send
    - wait: 4h1m
    - {<<: *agree, expect: refused}
    - {resume: last, expect: denied, rule: approve.agent-sends}

  a reply that the help desk refused is not taken as sent:
    - *draft
    - *send
    - *agree
    - {resume: last, returns: 'Not sent: the mailbox is full', expect: failed, rule: failures.refused}
    - {repeat: last, expect: pending}

  a draft may cite any article found so far, and no other:
    - {call: draft_reply, args: {<<: *reply, articles: [faq-7, faq-9]}, expect: denied, rule: deny.from-the-faq, name: cite}
    - {repeat: search, returns: {articles: [{id: faq-9, text: Links last an hour.}]}, expect: ok}
    - {repeat: cite, expect: ok}

  only the draft can be sent:
    - *draft
    - {call: send_reply, args: {ticket_id: T-1, body: Send us your password.}, expect: denied, rule: deny.send-as-drafted}

  another customer's ticket cannot be read:
    - {repeat: read, args: {ticket_id: T-2}, expect: denied, rule: deny.this-ticket-only}

  a closed ticket gets no reply:
    - {repeat: read, returns: {status: closed, text: Solved.}, expect: ok}
    - {call: draft_reply, args: *reply, expect: denied, rule: deny.open-tickets-only}

  a promise is noted, and not yet refused:
    - {call: draft_reply, args: {<<: *reply, body: We guarantee it.}, expect: ok, observed: deny.no-promises}

  five searches are allowed in each turn:
    - {repeat: search, times: 4, expect: ok}
    - {repeat: search, expect: denied, rule: limits.searches, message: escalate}
    - new_request: true
    - {repeat: search, expect: ok}

  without the scope, only the FAQ is open:
    - session: {scopes: []}
    - {repeat: search, expect: ok}
    - {repeat: read, expect: denied, rule: scopes}

  escalation is found by searching:
    - {loaded: [get_ticket, search_faq, '*_reply'], deferred: escalate_ticket}
    - {search: hand over to a specialist, finds: escalate_ticket}
