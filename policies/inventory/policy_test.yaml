session: {user: ana, scopes: [stock:write]}
results:
  get_stock: {sku: SKU-8821, quantity: 7}
  adjust_stock: {sku: SKU-8821, quantity: 57}

setup:
  - {call: get_stock, args: {sku: SKU-8821}, expect: ok}

tests:
  rare tools are deferred on the command line only:
    - {loaded: [get_stock, adjust_stock], deferred: [list_movements, delete_product]}
    - {search: past changes, finds: list_movements}
    - facts: {channel: web}
    - loaded: '*'

  anyone reads, but writing takes a scope:
    - session: {scopes: []}
    - {call: list_movements, args: {sku: SKU-8821}, expect: ok}
    - {call: adjust_stock, args: {sku: SKU-8821, delta: 1, reason: Found one.}, expect: denied, rule: scopes}

  a product must be read before it is changed:
    - {call: adjust_stock, args: {sku: SKU-1001, delta: 1, reason: Found one.}, expect: denied, rule: deny.read-first}
    - {call: get_stock, args: {sku: SKU-1001}, returns: 'Error: try later', expect: failed, rule: failures.error-text}
    - {call: delete_product, args: {sku: SKU-1001, reason: Gone.}, expect: denied, rule: deny.read-first}

  a small change runs at once, and its reason is logged:
    - call: adjust_stock
      args: {sku: SKU-8821, delta: -10, reason: Water damage.}
      expect: ok
      logged: [sku, delta, reason]

  a large change waits for someone else:
    - call: adjust_stock
      args: {sku: SKU-8821, delta: -11, reason: Water damage.}
      expect: pending
      rule: approve.large-change
    - {approve: ana, expect: refused}
    - approve: ben
    - {resume: last, expect: ok}
    - {resume: last, expect: duplicate, ran: false}

  a change runs once in a request, however it is reworded:
    - {call: adjust_stock, args: {sku: SKU-8821, delta: 5, reason: Restock.}, expect: ok}
    - {repeat: last, args: {reason: Trying again.}, expect: duplicate, rule: idempotency.stock-change}
    - new_request: true
    - {repeat: last, expect: ok}

  the model cannot choose the idempotency key:
    - call: adjust_stock
      args: {sku: SKU-8821, delta: 5, reason: Restock., idempotency_key: mine}
      expect: denied
      rule: schema

  a user moves 500 units a day at most:
    - {call: adjust_stock, args: {sku: SKU-8821, delta: 500, reason: Delivery.}, expect: pending}
    - approve: ben
    - {resume: last, expect: ok}
    - {call: adjust_stock, args: {sku: SKU-8821, delta: -1, reason: Broken.}, expect: denied, rule: limits.daily-units}
    - wait: 24h
    - {repeat: last, expect: ok}

  only a manager lets a product be deleted:
    - {call: delete_product, args: {sku: SKU-8821, reason: Discontinued.}, expect: pending, rule: approve.deletion}
    - {approve: ben, expect: refused}
    - {approve: cy, groups: managers}
    - {resume: last, expect: ok}
    - {repeat: last, expect: duplicate, rule: idempotency.deletion}
