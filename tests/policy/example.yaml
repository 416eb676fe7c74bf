version: 1
name: inventory

facts:
  channel: {type: string, default: cli}
constants:
  small_change: 10
variables:
  units: math.abs(args.delta)

categories:
  writes:
    tools: [adjust_stock, delete_*]
  code:
    tools: '*'
    when: tool.server == 'github'

budgets:
  schema_tokens: "facts.channel == 'cli' ? 4000 : 8000"
  steps: 8

defer:
  desktop:
    tools: code
    when: facts.channel == 'cli'
    mode: always
  openers:
    tools: [get_stock, read_file]
    mode: never

scopes:
  stock:read:
    tools: get_stock
    granted: true
  stock:write:
    tools: writes

deny:
  read-first:
    tools: adjust_stock
    when: '!(args.sku in state.stock)'
    message: Call get_stock for ${args.sku} first.

approve:
  large-change:
    tools: adjust_stock
    when: units > small_change
    by: approver.id != session.user
    timeout: 15m

idempotency:
  stock-change:
    tools: adjust_stock
    key: '[session.id, session.request, call.digest]'
    ignore: [reason]
    inject: idempotency_key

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
    tools: adjust_stock
    args: [sku, delta, reason]
