# yaml-language-server: $schema=../../../schemas/test.schema.json
parameters: {max_refund: 200, delete_approvers: team-leads}
extender: payments  # so that this team's exception applies
session: {user: ana}

tests:
  files of credentials are refused, whatever the argument is called:
    - {call: read_file, args: {path: docs/environment.md}, expect: ok}
    - {call: read_file, args: {path: app/.env.local}, expect: denied, rule: deny.secrets-files}
    - {call: read_files, args: {paths: [a.txt, tls/server.key]}, expect: denied, rule: deny.secrets-files}
    - {call: edit_file, args: {file_path: ~/.ssh/config, text: ''}, expect: denied, rule: deny.secrets-files}
    - {call: move_file, args: {source: .env, destination: notes.txt}, expect: denied, rule: deny.secrets-files}
    - {call: move_file, args: {source: notes.txt, destination: .env}, expect: denied, rule: deny.secrets-files}
    - {call: git_log, args: {repo_path: ~/.aws}, expect: denied, rule: deny.secrets-files}

  nothing goes out after customer data, even if the read failed:
    - {call: send_email, args: {to: a@example.com, body: Hello.}, expect: ok, name: send}
    - {call: get_customer, args: {customer_id: C-1}, fails: The record is locked., expect: failed}
    - {repeat: send, expect: denied, rule: deny.leak}
    - {call: post_message, args: {channel: general, text: Hello.}, expect: denied, rule: deny.leak}

  a delete waits for a team lead:
    - {call: delete_record, args: {record_id: R-1}, expect: pending, rule: approve.deletes}
    - {approve: ben, groups: sales, expect: refused}
    - {approve: eli, groups: team-leads}
    - {resume: last, expect: ok}

  a refund states its amount, up to the cap:
    - {call: refund_order, args: {order_id: O-1}, expect: denied, rule: deny.large-refund}
    - {repeat: last, args: {amount: 200}, expect: ok}
    - {repeat: last, args: {amount: 200.01}, expect: denied, rule: deny.large-refund}

  the month-end run may refund more, until its exception lapses:
    - session: {user: month-end-batch}
    - {call: refund_order, args: {order_id: O-1, amount: 5001}, expect: denied, rule: deny.large-refund}
    - {repeat: last, args: {amount: 5000}, expect: ok, excepted: exceptions.SEC-142}
    - now: '2030-02-01T00:00:00Z'
    - {repeat: last, expect: denied, rule: deny.large-refund}
