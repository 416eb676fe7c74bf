# A coding agent: everyday work passes, and what could leak a secret or destroy work is asked about or denied.
version: 1
name: coding
catalog: tools.json

# policyengine: ignore[unused] the hook supplies all three
facts:
  client: {type: string, description: 'The coding agent, such as claude-code.'}
  workspace: {type: string, description: The absolute path of the project's folder.}
  home: {type: string, description: The absolute path of the user's home folder.}

scopes:
  # policyengine: ignore[no-idempotency] an agent may write the same text again on purpose
  coding:
    tools: '*'
    granted: true

deny:
  secret-file:
    tools: [read, write]
    when: args.paths.exists(path, path.matches(r'/\.(env|ssh)($|[./])'))
    message: This file may hold secrets. Ask the user for what you need from it.

approve:
  write-outside:
    tools: write
    when: args.paths.exists(path, !pathWithin(path, facts.workspace))
    message: Write outside the workspace?
