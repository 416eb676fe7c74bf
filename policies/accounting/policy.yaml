# yaml-language-server: $schema=../../schemas/policy.schema.json
# Expense claims become journal entries: the agent reads a claim and drafts the entry, finance agrees, and it is posted once.
version: 1
name: accounting
catalog: tools.json

facts:
  # The last day of the latest closed period. ISO dates compare as text.
  closed_through: {type: string, pattern: '^\d{4}-\d\d-\d\d$'}

constants:
  receipt_above: 25
  controller_above: 1000

variables:
  claim: state.claims[args.claim_id]
  was_read: args.claim_id in state.claims
  entry: '[args.account, args.amount]'

scopes:
  ledger:write:
    tools: [list_claims, get_claim, draft_entry, post_entry]

# Rules trust what the backend returned, never what the model says about it.
state:
  claims:
    tools: get_claim
    key: args.claim_id
    value: result
  drafts:
    tools: draft_entry
    key: args.claim_id
    value: entry

deny:
  read-first:
    tools: [draft_entry, post_entry]
    when: '!was_read'
    message: Read claim ${args.claim_id} with get_claim first.
  amount-as-claimed:
    tools: [draft_entry, post_entry]
    when: was_read && args.amount != claim.amount
    message: The claim is for ${claim.amount}.
  receipt:
    tools: [draft_entry, post_entry]
    when: was_read && claim.amount > receipt_above && !claim.has_receipt
    message: Claims above ${receipt_above} need a receipt. Ask ${claim.claimant} for it.
  # Checked again after the approval, in case the books closed meanwhile.
  closed-period:
    tools: post_entry
    # The backend may add a time to the date. Anything but an ISO date counts as closed.
    when: >-
      was_read && (!claim.spent_on.matches(r'^\d{4}-\d\d-\d\d')
      || claim.spent_on.substring(0, 10) <= facts.closed_through)
    message: The books are closed through ${facts.closed_through}. Leave this claim to an accountant.
  post-as-drafted:
    tools: post_entry
    when: '!(args.claim_id in state.drafts) || state.drafts[args.claim_id] != entry'
    message: Draft this exact entry with draft_entry first.

# Mail addresses and most logins ignore case, so `Eli` may not approve a claim by `eli`.
approve:
  finance:
    tools: post_entry
    by: "'finance' in approver.groups && approver.id.lowerAscii() != claim.claimant.lowerAscii()"
    message: Post ${args.amount} to ${args.account} for ${claim.claimant}'s claim ${args.claim_id}?
    timeout: 3d
  controller:
    tools: post_entry
    when: args.amount > controller_above
    by: "'controller' in approver.groups && approver.id.lowerAscii() != claim.claimant.lowerAscii()"
    message: This is above ${controller_above}.
    timeout: 3d

idempotency:
  # One entry for a claim, whoever asks. The ledger takes a key, so a call that timed out is safe to retry.
  one-entry:
    tools: post_entry
    key: args.claim_id
    shared: true
    ttl: 400d
    ignore: [memo]
    inject: idempotency_key
    retry: true

limits:
  daily-total:
    tools: post_entry
    per: session.user
    amount: args.amount
    max: 10000
    window: 24h
    count: effects

audit:
  postings:
    tools: post_entry
    args: [claim_id, account, amount]
