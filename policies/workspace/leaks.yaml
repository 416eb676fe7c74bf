# Once a session has read private data, nothing goes to where outsiders could read it.
# Text that the model has read can steer it, so this does not rest on the model's judgement.
version: 1

variables:
  public_repo: (args.owner + '/' + args.repo).lowerAscii() in public_repos
  private_repo: args.owner.lowerAscii() in our_owners && !public_repo

state:
  # Marked before the call runs, so a post in the same batch cannot slip out first.
  private:
    tools: [postgres__query, slack__slack_get_*, github__search_*]
    at: attempt
    value: 'true'
  # The token may open other owners' private repositories too, so only a listed one is taken to be public.
  private-repo:
    tools: [github__get_*, github__list_*, github__*_read]
    when: '!(has(args.owner) && has(args.repo) && public_repo)'
    into: private
    at: attempt
    value: 'true'

deny:
  leak-to-github:
    tools: [pushes, github_changes, github_comments, github__issue_write]
    when: has(state.private) && !private_repo
    message: This session has read private data, so it may write only to our private repositories.
  leak-to-slack:
    tools: slack_posts
    when: has(state.private) && !(args.channel_id in internal_channels)
    message: This session has read private data, so it may post only in internal channels.
  # An address or a typed word reaches the site, and so may a click.
  leak-to-web:
    tools: browser
    when: has(state.private) && tool.name != 'playwright__browser_snapshot'
    message: This session has read private data, so it may no longer act on the web.
