# A team's assistant, with GitHub, PostgreSQL, Slack and a browser behind one proxy.
# Change the constants to your own, and run `policyengine catalog` to replace the short catalog with the real lists.
version: 1
name: workspace
catalog: tools.json

constants:
  # In lower case. A repository in neither list counts as private when it is read, and as public when it is written.
  private_repos: [acme/api]
  public_repos: [acme/sdk]
  protected_branches: [main, master] # every default branch of yours, in lower case
  internal_channels: [C0ENGINEERS]   # any other Slack channel may have guests in it
  # The top-level domains that the browser may open. Remove any that your network uses for internal names.
  public_suffixes: [com, org, net, edu, gov, io, dev, app, ai, co, eu, uk, de, fr, jp]

categories:
  github_reads:
    tools: [github__get_*, github__list_*, github__search_*, github__issue_read, github__pull_request_read]
  pushes:
    tools: [github__push_files, github__create_or_update_file, github__delete_file]
  github_changes:
    tools:
      - github__create_branch
      - github__create_pull_request
      - github__update_pull_request
      - github__merge_pull_request
      - github__sub_issue_write
  github_comments:
    tools:
      - github__add_issue_comment
      - github__add_comment_to_pending_review
      - github__add_reply_to_pull_request_comment
      - github__pull_request_review_write
  slack_reads:
    tools: [slack__slack_get_*, slack__slack_list_channels]
  slack_posts:
    tools: [slack__slack_post_message, slack__slack_reply_to_thread, slack__slack_add_reaction]
  browser:
    tools: playwright__*

# What the model sees. Tools that no held scope covers are left out, even from search.

visibility: scoped

budgets:
  schema_tokens: 3000

defer:
  everyday:
    tools: [github__get_file_contents, github__issue_read, postgres__query]
    priority: 1
  browser:
    tools: browser
    mode: always

# What may run. A tool that no scope covers, such as a write that GitHub adds tomorrow, is denied.

scopes:
  github:read:
    tools: github_reads
  github:write:
    tools: [pushes, github_changes, github_comments, github__issue_write]
  db:read:
    tools: postgres__query
  slack:read:
    tools: slack_reads
  slack:write:
    tools: slack_posts
  browser:use:
    tools: browser

audit:
  merges:
    tools: github__merge_pull_request
    args: [owner, repo, pullNumber]
  pushes:
    tools: pushes
    args: [owner, repo, branch]
  posts:
    tools: slack_posts
    args: [channel_id]
