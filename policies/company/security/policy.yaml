# yaml-language-server: $schema=../../../schemas/policy.schema.json
# The company's base. Every team's policy extends it, and a call must pass both.
version: 1
name: security
base: true
catalog: sample-tools.json  # what this file is linted and tested against; each team brings its own tools

parameters:
  max_refund:
    type: number
    description: The most that one call may refund.
    default: 200
    maximum: 1000
  delete_approvers:
    description: The group that approves deletes.
    enum: [team-leads, security]
    default: team-leads

constants:
  secrets_file: '(?i)(^|[/\\])(\.env(\.[^/\\]*)?|\.ssh|\.aws|\.netrc|[^/\\]*\.(pem|key))($|[/\\])'

variables:
  # Tools name a path in several ways. Lint warns when a team adds one that looks like one of these,
  # but not for an unrelated name or a nested one.
  paths: |
    (has(args.path) ? [args.path] : []) +
    (has(args.paths) ? args.paths : []) +
    (has(args.file_path) ? [args.file_path] : []) +
    (has(args.repo_path) ? [args.repo_path] : []) +
    (has(args.source) && type(args.source) == string ? [args.source] : []) +
    (has(args.destination) && type(args.destination) == string ? [args.destination] : [])

# A team adds the tools whose names these globs miss.
categories:
  customer-reads: {tools: '*get_customer*', open: true}
  outbound: {tools: ['*send_*', '*post_message*'], open: true}
  deletes: {tools: '*delete*', open: true}
  refunds: {tools: '*refund_*', open: true}

labels:
  customer-data: {tools: customer-reads}

deny:
  secrets-files:
    description: Credentials are for programs, and must not reach a model.
    tools: '*'
    when: paths.exists(path, path.matches(secrets_file))
    message: That path holds credentials, and is off limits.
  leak:
    description: Customer data stays inside the company.
    tools: outbound
    when: "'customer-data' in session.labels"
    message: This session has read customer data, so it can no longer send anything out.
  large-refund:
    description: Finance handles large refunds by hand.
    tools: refunds
    when: '!has(args.amount) || args.amount > max_refund'
    message: State an amount of at most ${max_refund}, or pass the refund to Finance.

approve:
  deletes:
    description: A delete cannot be undone.
    tools: deletes
    by: delete_approvers in approver.groups
    message: Allow ${tool.name}?

exceptions:
  SEC-142:
    rule: deny.large-refund
    policies: [payments]
    when: session.user == 'month-end-batch' && has(args.amount) && args.amount <= 5000
    until: 2030-02-01
    reason: The month-end run settles refunds that Finance has already checked.
