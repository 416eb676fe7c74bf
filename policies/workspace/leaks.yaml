# Once a session has read private data, nothing goes to where outsiders could read it.
# Text that the model has read can steer it, so this does not rest on the model's judgement.
version: 1

variables:
  repo: (args.owner + '/' + args.repo).lowerAscii()

state:
  # Marked before the call runs, so a post in the same batch cannot slip out first.
  # Only a read of one listed repository is taken to be public: a search's query may name any other.
  private:
    tools: [postgres__query, slack_reads, github_reads]
    when: tool.name.startsWith('github__search_') || !(has(args.owner) && has(args.repo) && repo in public_repos)
    at: attempt
    value: 'true'

deny:
  leak-to-github:
    tools: [pushes, github_changes, github_comments, github__issue_write]
    when: has(state.private) && !(repo in private_repos)
    message: This session has read private data, so it may write only to our private repositories.
  leak-to-slack:
    tools: slack_posts
    when: has(state.private) && !(args.channel_id in internal_channels)
    message: This session has read private data, so it may post only in internal channels.
  # Slack fetches a link for its preview, and takes a bare name such as example.com for a link.
  leak-by-link:
    tools: [slack__slack_post_message, slack__slack_reply_to_thread]
    when: has(state.private) && args.text.matches(r'://|[\pL\pN]\.\pL{2}')
    message: This session has read private data, so a post may hold no link, nor a word with a dot inside it.
  # GitHub fetches an image for each reader.
  leak-by-image:
    tools: [github_changes, github_comments, github__issue_write]
    when: has(state.private) && has(args.body) && args.body.matches(r'(?i)!\[|<(img|image|source|video)')
    message: This session has read private data, so it may not embed images.
  # An address or a typed word reaches the site, and so may a click.
  leak-to-web:
    tools: browser
    when: has(state.private) && tool.name != 'playwright__browser_snapshot'
    message: This session has read private data, so it may no longer act on the web.
