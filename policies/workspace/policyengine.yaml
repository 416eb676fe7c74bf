# policyengine proxy --config policies/workspace/policyengine.yaml
# policyengine serve --config policies/workspace/policyengine.yaml
policy: .

mcpServers:
  github:
    url: https://api.githubcopilot.com/mcp/
    headers:
      Authorization: Bearer ${GITHUB_TOKEN}
  postgres:
    command: npx
    # Connect as a role that can only read: the policy cannot parse SQL.
    args: [-y, '@modelcontextprotocol/server-postgres@0.6.2', '${DATABASE_URL}']
  slack:
    command: npx
    args: [-y, '@modelcontextprotocol/server-slack@2025.4.25']
    env:
      SLACK_BOT_TOKEN: ${SLACK_BOT_TOKEN}
      SLACK_TEAM_ID: ${SLACK_TEAM_ID}
  playwright:
    command: npx
    # With no saved logins, the browser is no way round the rules for GitHub and Slack.
    # Run it where it cannot reach internal sites: the policy sees the address that it opens, but no redirect or link.
    args: [-y, '@playwright/mcp@0.0.88', --headless, --isolated]

# Over stdio. Over HTTP, each caller's token gives the user and the scopes.
session:
  scopes: [github:read, github:write, db:read, slack:read, slack:write, browser:use]

# Merges need a maintainer other than the user, who answers on the approval page.
serve:
  approvers:
    maintainer:
      token: ${MAINTAINER_TOKEN}
      groups: [maintainers]
