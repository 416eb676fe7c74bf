version: 1
name: shop
catalog: tools.json
defer:
  orders: {tools: get_order, mode: always}
scopes:
  all: {tools: '*', granted: true}
state:
  seen: {tools: get_order, key: args.order, value: true}
deny:
  unread: {tools: refund, when: '!(args.order in state.seen)'}
approve:
  large: {tools: refund, when: args.amount > 50}
idempotency:
  once: {tools: refund, key: args.order}
limits:
  daily: {tools: refund, per: session.user, amount: args.amount, max: 100, window: 24h}
audit:
  all: {tools: '*', args: '*'}
