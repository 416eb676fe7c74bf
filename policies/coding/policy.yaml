# A coding agent: everyday work passes, and what could leak a secret or destroy work is asked about or denied.
# This file has the rules for files and the web. shell.yaml has those for commands, and programs.yaml their lists.
version: 1
name: coding
catalog: tools.json

facts:
  workspace: {type: string, description: The absolute path of the project's folder.}
  workspace_link: {type: string, default: '', description: "The project's folder as the client spells it, perhaps through a link."}
  home: {type: string, description: The absolute path of the user's home folder.}
  folders:
    type: array
    items: {type: string}
    default: []
    description: The words of a shell line that name a folder.
  texts:
    type: array
    items: {type: string}
    default: []
    description: The words of a shell line that are known to name no file, such as a pattern or a commit message.
  unknown_files:
    type: boolean
    default: false
    description: Whether a shell line passes a command the names of files that the hook cannot list.

constants:
  # Folders outside the workspace where anything may be written.
  scratch: [/tmp, /private/tmp, /var/tmp, /var/folders, /private/var/folders]
  # Patterns for a whole segment of a path, or of a word that holds one, such as `HEAD:.env` or `file=@.env`.
  secret_names:
    - '\.env(rc|[.*_-][^/ ]*)?|(\*|prod|production|staging|dev|local|secrets?)\.env(\.local)?|\.dev\.vars'
    - '[^/ ]*\.(pem|key|p12|pfx|jks|keystore|kdbx|ppk|tfstate|tfvars)|id_(rsa|dsa|ecdsa|ed25519)[^/ ]*'
    - '\.(ssh|aws|azure|gnupg|kube|password-store|secrets?)|\.config/(gcloud|gh|op)|\.docker/config\.json'
    - '\.(netrc|npmrc|pypirc|pgpass|my\.cnf|git-credentials|vault-token|htpasswd|\w+_history)|kubeconfig|Keychains'
    - '\.?(secrets?|credentials|service[_-]?account[\w-]*|client_secret[\w.-]*)\.(json|ya?ml|toml|txt|ini|env)'
    - 'credentials$|secrets/[^/.]+(\.(txt|json|ya?ml))?$'
    - 'etc/(g?shadow-?|sudoers|ssh|ssl/private)|run/secrets|proc/[^/]+/(environ|mem)'
  not_secret: '(?i)^[^:,]*(\.env[\w.-]*\.(example|sample|template|dist)|/cacert\.pem)$'
  # Installed packages and interpreters, which a project's virtual environment links to, and an agent's own notes.
  public_in_home:
    - '\.(cargo/registry|rustup|m2/repository|nvm|pyenv|rbenv/versions|asdf/installs|conda/envs|local/lib|gitconfig)'
    - '\.local/share/(uv/python|mise/installs|virtualenvs)|(\.cache|Library/Caches)/pypoetry/virtualenvs'
    - '\.claude/(plans|skills)'
  # Files that make git, an editor or an agent run something later.
  startup_files: ['**/.git/**', '**/.husky/**', '**/.claude/settings*', '**/.codex/**', '**/.gemini/**', '**/.mcp.json']
  # Cloud metadata services hand out credentials.
  metadata_address: '(?i)169\.254\.|metadata\.google|100\.100\.100\.200|fd00:ec2|//(0x[0-9a-f]+|\d{8,})'

variables:
  secret_file: "'(?i)(^|[/=@:<{,])(' + secret_names.join('|') + ')($|[/:,}*])'"
  # What a path starts with if it reaches the workspace through a symbolic link. No path starts with a line break.
  link: "facts.workspace_link == '' ? '\\n' : facts.workspace_link + '/'"
  # Without `$`, `%` and the like, which `pathWithin` would take for variables. The hook has resolved these paths.
  files: >-
    args.paths
      .map(path, (path + '/').startsWith(link) ? facts.workspace + path.substring(size(link) - 1) : path)
      .map(path, path.replace('\\', '_').replace('$', '_').replace('%', '_').replace('`', '_'))

scopes:
  # policyengine: ignore[no-idempotency] an agent may write the same text again on purpose
  coding:
    tools: '*'
    granted: true

deny:
  secret-file:
    tools: [read, write, shell]
    when: >-
      (tool.name == 'shell' ? opened : [args.paths]).exists(paths, paths.exists(path,
        path.matches(secret_file) && !path.matches(not_secret)))
    message: This names a file that may hold secrets. Ask the user for what you need from it.

approve:
  write-outside:
    tools: [write, shell]
    when: >-
      (tool.name == 'shell' ? changed : [files]).exists(paths, paths.exists(path,
        !pathWithin(path, facts.workspace) && !(tool.name == 'write' && pathWithin(path, facts.home + '/.claude/plans'))
        && (pathWithin(path, facts.home) || !scratch.exists(folder, pathWithin(path, folder)))))
    message: This may change files outside the workspace.
  startup-file:
    tools: [write, shell]
    when: >-
      (tool.name == 'shell' ? changed : [files]).exists(paths, paths.exists(path,
        startup_files.exists(glob, pathMatches(path, glob))))
    message: This changes git's own files, a hook or an agent's settings.
  private-read:
    description: A search of the whole home folder, or a read of its hidden files, reaches secrets that no list names.
    tools: [read, shell]
    when: >-
      (tool.name == 'shell' ? searched : [files]).exists(paths, paths.exists(path, !pathWithin(path, facts.workspace) && (
        pathWithin(facts.home, path) || pathWithin('/etc', path)
        || !pathWithin(path, facts.home) && path.matches(r'^/+(root|(home|Users)/[^/]+)(/\.|/?$)')
        || pathWithin(path, facts.home) && (pathMatches(path, '**/.*/**') || pathMatches(path, '**/Library/**'))
          && (path.contains('..') || !path.matches('/(' + public_in_home.join('|') + ')(/|$)')))))
    message: This reads the home folder's private files, or searches a folder that holds them.
  unusual-address:
    tools: fetch
    when: '!args.url.matches("^https?://") || args.url.matches(metadata_address)'
    message: Fetch ${args.url}? It is not an ordinary web address.
