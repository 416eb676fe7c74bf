version: 1
name: bank
catalog: tools.json
facts:
  frozen: {type: boolean, default: false}
  risk: {type: integer}
defer:
  rare: {tools: statement, mode: always}
  in-trouble: {tools: statement, when: facts.frozen, mode: never}
scopes:
  read: {tools: [balance, statement], granted: true}
  pay: {tools: pay}
deny:
  frozen: {tools: pay, when: facts.frozen, message: The account is frozen.}
  night: {tools: pay, when: now.getHours() < 6}
  overdraft: {tools: pay, when: args.amount == 7 && has(state.balance) && state.balance < 7}
  risky: {tools: pay, when: args.amount == 13 && facts.risk > 5}
  trial: {tools: pay, when: args.amount == 14 && facts.risk > 5, observe: true}
approve:
  large: {tools: pay, when: args.amount >= 100, by: approver.id != session.user}
idempotency:
  once: {tools: pay, key: '[session.id, session.request, call.digest]'}
limits:
  daily: {tools: pay, per: session.user, amount: args.amount, max: 500, window: 24h}
state:
  balance: {tools: balance, value: result}
  printed: {tools: statement, value: true}
failures:
  declined: {tools: pay, when: result == 'declined'}
audit:
  payments: {tools: pay, when: args.amount == 9, args: amount}
  searches: {tools: tool_search, args: query}
