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
  # These arguments become parts of a URL, where `api/../../stranger/api` is another repository than the rules saw.
  odd-name:
    tools: github__*
    when: >-
      [has(args.owner) ? args.owner : 'x', has(args.repo) ? args.repo : 'x']
        .exists(name, !name.matches(r'^\.?[\w-][\w.-]*$'))
      || [has(args.path) ? args.path : '', has(args.ref) ? args.ref : '', has(args.sha) ? args.sha : '',
          has(args.tag) ? args.tag : '', has(args.name) ? args.name : '']
        .exists(part, part.matches(r'(?i)(^|/)\.\.(/|$)|[%?#]'))
    message: Give plain names, with no `..`, `%`, `?` or `#` in a path.
  push-to-main:
    tools: [pushes, github__create_branch]
    # GitHub also takes `refs/heads/main`, and reads an empty name as the default branch, so only a plain name passes.
    when: >-
      !args.branch.matches(r'^\w[\w.-]*(/\w[\w.-]*)*$') || args.branch.matches('^(refs/|heads/|HEAD$)')
      || args.branch.lowerAscii() in protected_branches
    message: Push to a new branch and open a pull request.
  # A workflow on any branch runs with the repository's token, so it could push to main or post anywhere.
  workflow:
    tools: pushes
    when: >-
      (tool.name == 'github__push_files' ? args.files.map(file, file.path) : [args.path])
        .exists(path, path.matches(r'(?i)(^|/)\.github(/|$)'))
    message: Leave .github to a person.
  # A maintainer who agrees to a merge must know where it goes.
  retarget:
    tools: github__update_pull_request
    when: has(args.base)
    message: Open a new pull request against that branch.
  # The server wraps a query in a read-only transaction, which a second statement could end.
  several-statements:
    tools: postgres__query
    when: '!has(args.sql) || args.sql.matches(r";\s*\S")'
    message: Send one SQL statement, with no semicolon inside it.
  not-a-web-page:
    tools: browser
    when: "has(args.url) && !args.url.matches('^(?i:https?)://')"
    message: The browser opens only http and https addresses.
  # Internal pages are private, and reading one would not mark the session. Networks invent their own suffixes, such
  # as .svc, so the public ones are listed. A redirect or a DNS record gets past this: see policyengine.yaml.
  not-a-public-site:
    tools: browser
    when: has(args.url) && !public_suffixes.exists(suffix, urlHost(args.url).endsWith('.' + suffix))
    message: The browser opens only public sites, by a name that ends in one of ${public_suffixes}.
  browser-writes-file:
    tools: browser
    when: has(args.filename)
    message: Leave out `filename`, and the result comes back to you.

approve:
  # The tool cannot name a commit, so have GitHub's branch protection dismiss stale reviews too.
  merge:
    tools: github__merge_pull_request
    by: "approver.id.lowerAscii() != session.user.lowerAscii() && 'maintainers' in approver.groups"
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
    key: "[repo, has(args.title) ? args.title : call.digest]"
    ignore: [body, labels, assignees] # a retry that is worded anew is still the same issue
  retry:
    tools: [pushes, github_changes, github_comments, slack_posts]
    key: call.digest
    ttl: 10m

# Without these, a merge that GitHub refused would be `unknown` for good, and a post that Slack refused would count as sent.
failures:
  github-refused:
    tools: [pushes, github_changes, github__issue_write]
    when: >-
      call.errored && type(result) == string
      && result.matches(r'(POST|PUT|PATCH) https://api\.github\.com/repos/\S+: 4\d\d ')
  slack-refused:
    tools: slack_posts
    when: >-
      type(result) == map && has(result.error) && !(result.error in ['fatal_error', 'internal_error'])
