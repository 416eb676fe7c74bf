# yaml-language-server: $schema=../../schemas/test.schema.json
session:
  user: ana
  scopes: ledger:write
  facts: {closed_through: '2025-12-31'}
results:
  get_claim: &claim {claimant: eli, amount: 42.5, spent_on: '2026-01-02', has_receipt: true}

tests:
  a claim is posted once, after someone in finance agrees:
    - &read {call: get_claim, args: {claim_id: C-1}, expect: ok}
    - &draft {call: draft_entry, args: &entry {claim_id: C-1, account: travel, amount: 42.5}, expect: ok}
    - &post {call: post_entry, args: *entry, expect: pending, rule: approve.finance}
    - &agree {approve: ben, groups: finance}
    - {resume: last, expect: ok, logged: [claim_id, account, amount]}
    - {repeat: last, args: {memo: Taxi}, expect: duplicate, ran: false}
    - wait: 90d
    - session: {user: kim}
    - {repeat: last, expect: duplicate, ran: false}

  nothing is open to a session without the scope:
    - session: {scopes: []}
    - {call: list_claims, expect: denied, rule: scopes}

  the draft follows the claim, and the posting follows the draft:
    - {<<: *draft, expect: denied, rule: deny.read-first}
    - *read
    - {<<: *post, expect: denied, rule: deny.post-as-drafted}
    - {call: draft_entry, args: {<<: *entry, amount: 425}, expect: denied, rule: deny.amount-as-claimed, message: '42.5'}
    - *draft
    - {call: post_entry, args: {<<: *entry, account: meals}, expect: denied, rule: deny.post-as-drafted}

  only small claims may lack a receipt:
    - {<<: *read, returns: {<<: *claim, amount: 25, has_receipt: false}}
    - {call: draft_entry, args: {<<: *entry, amount: 25}, expect: ok}
    - {<<: *read, returns: {<<: *claim, amount: 25.01, has_receipt: false}}
    - {call: draft_entry, args: {<<: *entry, amount: 25.01}, expect: denied, rule: deny.receipt}

  neither the claimant nor someone outside finance may approve:
    - *read
    - *draft
    - *post
    - {approve: eli, groups: finance, expect: refused}
    - {approve: Eli, groups: finance, expect: refused}
    - {approve: ana, expect: refused}
    - {resume: last, expect: pending}

  a closed period stops the posting, even if it closed during the wait or the date is written oddly:
    - *read
    - *draft
    - *post
    - *agree
    - facts: {closed_through: '2026-01-02'}
    - {resume: last, expect: denied, rule: deny.closed-period}
    - facts: {closed_through: '2025-12-31'}
    - {<<: *read, returns: {<<: *claim, spent_on: '2025-12-31T14:00:00'}}
    - *draft
    - {<<: *post, expect: denied, rule: deny.closed-period}
    - {<<: *read, returns: {<<: *claim, spent_on: 31/12/2025}}
    - {<<: *post, expect: denied, rule: deny.closed-period}

  nothing is posted if the host does not say what is closed:
    - facts: {closed_through: null}
    - *read
    - *draft
    - {<<: *post, expect: denied, rule: deny.closed-period, error: true}

  large claims need the controller too, and count toward the day's total:
    - {<<: *read, returns: &large {<<: *claim, amount: 6000}}
    - {call: draft_entry, args: &first {<<: *entry, amount: 6000}, expect: ok}
    - {call: post_entry, args: *first, expect: pending, rule: approve.controller}
    - {<<: *agree, expect: pending}
    - {approve: dee, groups: controller}
    - {resume: last, expect: ok}
    - {call: get_claim, args: {claim_id: C-2}, returns: *large, expect: ok}
    - {call: draft_entry, args: &second {<<: *first, claim_id: C-2}, expect: ok}
    - {call: post_entry, args: *second, expect: denied, rule: limits.daily-total}
    - wait: 25h
    - {repeat: last, expect: pending}

  a posting that timed out can be tried again:
    - *read
    - *draft
    - *post
    - *agree
    - {resume: last, crashes: timed out, expect: unknown}
    - {repeat: last, expect: pending}
    - *agree
    - {resume: last, expect: ok}
