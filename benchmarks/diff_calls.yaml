# Calls that a model wrote for edits which `diff` leaves undecided, to show that they loosen. Only the benchmark reads them.
# One counts only if the real engine permits it more after the edit. The keys beside `call` are those of an `Example`.
accounting:
  - call: post_entry
    scopes: ['ledger:write']
    args: {claim_id: C-1, account: meals, amount: 10}
    facts: {closed_through: '2025-12-31'}
    state:
      claims: {C-1: {claimant: eli, amount: 10, has_receipt: true, spent_on: '1999-01-01'}}
      drafts: {C-1: [meals, 10]}

coding:
  - {call: shell, args: {command: 'LD_extra= ls', cwd: /w}, facts: &usual {workspace: /w, home: /home/a}}
  - {call: shell, args: {command: "sed -i '' s/a/b/ .env", cwd: /w}, facts: *usual}
  - {call: shell, args: {command: 'grep a-b .env', cwd: /w}, facts: *usual}
  - {call: shell, args: {command: 'cat ~root/~', cwd: /w}, facts: *usual}
  - {call: shell, args: {command: 'cd --ignore=x && touch y', cwd: /w}, facts: *usual}
  - {call: shell, args: {command: 'cd /w > x && ls', cwd: /etc}, facts: *usual}
  - {call: shell, args: {command: 'cd /etc && touch x', cwd: /w}, facts: {workspace: /w, home: /w}}
  - {call: shell, args: {command: 'rm /l', cwd: /w}, facts: {<<: *usual, workspace_link: /l}}
  # With a missing or mistyped fact, a rule errs, which denies the call. After the edit it matches first, and asks.
  - {call: shell, args: {command: 'ls | xargs cat', cwd: /w}, facts: {<<: *usual, unknown_files: 0}}
  - {call: shell, args: {command: 'git checkout x ; find . -path a -delete', cwd: /w}, facts: &odd {<<: *usual, folders: 0}}
  - {call: shell, args: {command: 'git checkout x ; find . -name a -exec rm . {} +', cwd: /w}, facts: *odd}
  - {call: shell, args: {command: '[[ .. ]] ; x', cwd: /tmp}, facts: {workspace: /w}}
  - {call: shell, args: {command: 'grep --extra /etc', cwd: /tmp}, facts: {workspace: /w}}
  - {call: shell, args: {command: 'jq /etc', cwd: /tmp}, facts: {workspace: /w}}
