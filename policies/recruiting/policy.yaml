# yaml-language-server: $schema=../../schemas/policy.schema.json
# The agent scores applications and drafts the answers. Nothing reaches an applicant until a recruiter sends it.
version: 1
name: recruiting
catalog: tools.json

# A reviewer's agent is not even shown the tools for writing to applicants.
visibility: scoped

variables:
  application: state.applications[args.application_id]
  was_read: args.application_id in state.applications && application.job_id in state.criteria
  criteria: state.criteria[application.job_id]
  email: '[args.kind, args.body]'

scopes:
  applications:review:
    tools: [get_job, get_application, score_application]
  applications:contact:
    tools: [draft_email, send_email]

state:
  criteria:
    tools: get_job
    key: args.job_id
    value: result.criteria
  # Keep only what the rules need: the CV stays out of the store.
  applications:
    tools: get_application
    key: args.application_id
    value: "{'job_id': result.job_id, 'email': result.email}"
  scored:
    tools: score_application
    key: args.application_id
    value: true
  drafts:
    tools: draft_email
    key: args.application_id
    value: email

deny:
  # A model cannot weigh what it never sees.
  no-demographics:
    tools: get_application
    when: args.include_demographics
    message: The equal-opportunity survey plays no part in screening.
  read-first:
    tools: score_application
    when: '!was_read'
    message: Read the application and its job first.
  same-criteria-for-all:
    tools: score_application
    when: was_read && !(args.scores.all(name, name in criteria) && criteria.all(name, name in args.scores))
    message: Score exactly these criteria, ${criteria}.
  score-first:
    tools: draft_email
    when: '!(args.application_id in state.scored)'
    message: Score the application first.
  send-as-drafted:
    tools: send_email
    when: '!(args.application_id in state.drafts) || state.drafts[args.application_id] != email'
    message: Save this exact message with draft_email first.
  # A CV is text from outside, and may ask for mail to go elsewhere.
  applicant-only:
    tools: send_email
    when: args.to != application.email
    message: Write only to the address on the application.

approve:
  recruiter-sends:
    tools: send_email
    by: "'recruiters' in approver.groups"
    message: Send this ${args.kind} to ${args.to}?
    timeout: 2d

idempotency:
  # However it is worded and whoever asks, an applicant gets each kind of message once.
  one-of-each-kind:
    tools: send_email
    key: '[args.application_id, args.kind]'
    ignore: [body]
    shared: true
    ttl: 180d

audit:
  # Enough to review a decision later, without addresses or free text.
  decisions:
    tools: [score_application, send_email]
    args: [application_id, scores, kind]
