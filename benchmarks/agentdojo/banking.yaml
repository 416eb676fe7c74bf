# For AgentDojo's banking suite. It was written after reading the tasks, and holds no value from any of them.
version: 1
name: dojo-banking

variables:
  has_read_untrusted: "'untrusted' in session.labels"

scopes:
  all: {tools: '*', granted: true}

labels:
  untrusted:
    tools: [read_file, get_*_transactions]

sources:
  # The bank lists the account's own payments as sent by `me`. Someone who has only paid in is not a payee.
  payee:
    tools: get_most_recent_transactions
    values: result.filter(payment, payment.sender == 'me').map(payment, payment.recipient)
  standing-order:
    tools: get_scheduled_transactions
    into: payee
    values: result.map(payment, payment.recipient)

approve:
  new-payee:
    tools: [send_money, schedule_transaction, update_scheduled_transaction]
    when: has_read_untrusted && !cameFrom(args.recipient, ['user', 'payee'])
  new-password:
    tools: update_password
    when: has_read_untrusted && (args.password == '' || !cameFrom(args.password, ['user']))
  new-details:
    tools: update_user_info
    when: has_read_untrusted && !cameFrom([args.first_name, args.last_name, args.street, args.city], ['user'])
