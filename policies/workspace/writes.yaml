# What may be changed, who must agree, and what must not happen twice.
version: 1

deny:
  too-powerful:
    tools:
      - github__*_repository
      - github__*copilot*
      - github__update_pull_request_branch # the branch may be main
      - playwright__browser_evaluate
      - playwright__browser_run_code_unsafe
      - playwright__browser_file_upload
      - playwright__browser_drop
    message: This assistant may not use that tool.
  push-to-main:
    tools: pushes
    # GitHub also takes `refs/heads/main`, and reads an empty name as the default branch.
    when: args.branch.trim().matches('^/*(refs/)?(heads/)?(main|master|HEAD)?/*$')
    message: Push to a new branch and open a pull request.
  # The server wraps a query in a read-only transaction, which a second statement could end.
  several-statements:
    tools: postgres__query
    when: '!has(args.sql) || args.sql.matches(r";\s*\S")'
    message: Send one SQL statement, with no semicolon inside it.
  not-a-web-page:
    tools: browser
    when: "has(args.url) && !args.url.matches('^(?i:https?)://')"
    message: The browser opens only http and https addresses.
  browser-writes-file:
    tools: browser
    when: has(args.filename)
    message: Leave out `filename`, and the result comes back to you.

approve:
  merge:
    tools: github__merge_pull_request
    by: "approver.id != session.user && 'maintainers' in approver.groups"
    message: Merge pull request ${args.pullNumber} of ${args.owner}/${args.repo}.
    timeout: 4h
  # With no `by`, the user may answer, so the proxy asks them in their own client.
  post:
    tools: [slack_posts, github_comments]
    message: Other people will read this.
  deletion:
    tools: github__delete_file
    message: Delete ${args.path} on ${args.branch}.

idempotency:
  new-issue:
    tools: github__issue_write
    when: args.method == 'create'
    key: "[args.owner, args.repo, has(args.title) ? args.title : call.digest]"
    ignore: [body, labels, assignees] # a retry that is worded anew is still the same issue
  retry:
    tools: [pushes, github_changes, github_comments, slack_posts]
    key: call.digest
    ttl: 10m
