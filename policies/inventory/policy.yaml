# A stock clerk's agent: it may read freely, must look before it writes, and needs a colleague's yes for a large change.
version: 1
name: inventory
catalog: tools.json

facts:
  channel: {type: string, default: cli}
constants:
  small_change: 10
variables:
  units: math.abs(args.delta)

categories:
  reads:
    tools: [get_stock, list_movements]
  writes:
    tools: [adjust_stock, delete_*]

# What the model sees.

budgets:
  schema_tokens: "facts.channel == 'cli' ? 4000 : 8000"
  steps: 8

defer:
  everyday:
    tools: [get_stock, adjust_stock]
    mode: never
  rare:
    tools: [list_movements, delete_*]
    when: facts.channel == 'cli'
    mode: always

# What may run.

scopes:
  stock:read:
    tools: reads
    granted: true
  stock:write:
    tools: writes

deny:
  read-first:
    tools: writes
    when: '!(args.sku in state.stock)'
    message: Call get_stock for ${args.sku} first.

approve:
  large-change:
    tools: adjust_stock
    when: units > small_change
    message: Change the stock of ${args.sku} by ${args.delta}?
    by: approver.id.lowerAscii() != session.user.lowerAscii()
    timeout: 15m
  deletion:
    tools: delete_*
    message: Delete ${args.sku} for good?
    by: "'managers' in approver.groups"

# Within one request, the same change runs once, however the model words its reason.
idempotency:
  stock-change:
    tools: adjust_stock
    key: '[session.id, session.request, call.digest]'
    ignore: [reason]
    inject: idempotency_key
  deletion:
    tools: delete_*
    key: args.sku
    ignore: [reason]

limits:
  daily-units:
    tools: adjust_stock
    per: session.user
    amount: units
    max: 500
    window: 24h
    count: effects

state:
  stock:
    tools: [get_stock, adjust_stock]
    key: args.sku
    value: result

failures:
  error-text:
    tools: '*'
    when: type(result) == string && result.startsWith('Error')

audit:
  stock-changes:
    tools: writes
    args: [sku, delta, reason]
