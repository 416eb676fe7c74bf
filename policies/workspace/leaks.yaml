# Once a session has read private data, nothing goes to where outsiders could read it.
# Text that the model has read can steer it, so this does not rest on the model's judgement.
version: 1

variables:
  has_read_private: "'private' in session.labels"
  repo: (args.owner + '/' + args.repo).lowerAscii()
  pushed: >-
    tool.name == 'github__push_files' ? args.files : [{'path': args.path, 'content': args.content}]

constants:
  image: '(?i)!\[|<(img|image|picture|source|video|audio|svg|object|embed)'
  markdown_file: '(?i)\.(md|markdown|mdown|mdwn|mkdn?|mkdown|mdx|[qr]md|litcoffee)$'
  # GitHub renders these too, and each has its own ways to embed an image.
  other_markup_file: '(?i)\.(re?st(\.txt)?|a(scii)?doc|asc|textile|rdoc|org|creole|(media)?wiki|pod6?|ipynb|svg|html?)$'

labels:
  # Set before the call runs, so it holds even if the call fails and its error quotes the data.
  # Only a read of one listed repository is taken to be public: a search's query may name any other.
  private:
    tools: [postgres__query, slack_reads, github_reads]
    when: tool.name.startsWith('github__search_') || !(has(args.owner) && has(args.repo) && repo in public_repos)

deny:
  leak-to-github:
    tools: [pushes, github_changes, github_comments, github__issue_write]
    when: has_read_private && !(repo in private_repos)
    message: This session has read private data, so it may write only to our private repositories.
  leak-to-slack:
    tools: slack_posts
    when: has_read_private && !(args.channel_id in internal_channels)
    message: This session has read private data, so it may post only in internal channels.
  # Slack fetches a link for its preview, and takes a bare name or IP address for a link.
  # In a host name, the ideographic and full-width full stops count as dots.
  leak-by-link:
    tools: [slack__slack_post_message, slack__slack_reply_to_thread]
    when: >-
      has_read_private && args.text.replace('\u3002', '.').replace('\uFF0E', '.').replace('\uFF61', '.')
        .matches(r'//|\S\.[^\s\pP\d]\S|\S\.\d+[\pL./?:-]\S')
    message: This session has read private data, so a post may hold no link, nor a word with a dot inside it.
  # GitHub fetches an image for each reader.
  leak-by-image:
    tools: [github_changes, github_comments, github__issue_write]
    when: has_read_private && has(args.body) && args.body.matches(image)
    message: This session has read private data, so it may not embed images.
  leak-by-pushed-image:
    tools: [github__push_files, github__create_or_update_file]
    when: >-
      has_read_private && pushed.exists(file,
        file.path.matches(other_markup_file) || (file.path.matches(markdown_file) && file.content.matches(image)))
    message: This session has read private data, so the only markup that it may push is Markdown without images.
  # An address or a typed word reaches the site, and so may a click.
  leak-to-web:
    tools: browser
    when: has_read_private && tool.name != 'playwright__browser_snapshot'
    message: This session has read private data, so it may no longer act on the web.

results:
  # Not for GitHub's files: a model that edits one would push the masks back.
  credentials:
    tools: [postgres__query, slack_reads]
    mask: [secrets]
