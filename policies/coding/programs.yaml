# The programs that run without a question. Add your own: any other is asked about.
# A pattern is matched against a command's words, each followed by one space. A space inside a word reads `_`.
version: 1

constants:
  # These neither change a file nor show its contents. What a wrapper runs is judged as a command of its own.
  harmless: [
    '', ':', '[', '[[', arch, basename, break, cal, cd, continue, df, dirname, dirs, du, echo, exit, expr, 'false',
    free, getconf, groups, id, locale, ls, lscpu, lsof, md5sum, netstat, nproc, pgrep, popd, printenv, printf, ps, pushd,
    pwd, read, readlink, realpath, seq, set, sha1sum, sha256sum, shasum, sleep, ss, stat, sw_vers, test, top, tput,
    'true', tty, type, uname, unset, uptime, wait, wc, whereis, which, whoami, 'yes', export, clear, cloc, tokei, tr,
    builtin, command, cross-env, env, eval, exec, nice, nohup, stdbuf, time, timeout, trap, watch, xargs]
  # These only list names, unless they match `writing_reader`.
  listers: [fd, find, tree]
  readers: [
    ack, ag, awk, base64, bat, cat, cksum, cmp, column, comm, cut, diff, egrep, fgrep, file, fold, gawk, grep, head,
    hexdump, jq, ldd, less, more, nl, nm, objdump, od, paste, readelf, rev, rg, sed, sort, strings, tac, tail,
    uniq, xxd, yq, zcat, zgrep]
  # The first operand of these is a pattern or a script, and not a file.
  searchers: [ack, ag, awk, egrep, fgrep, gawk, grep, jq, rg, sed, zgrep]
  # Options that may give the pattern, or whose value says what is read. A long one can be abbreviated.
  pattern_option: ' (-\w*[efg]|--(reg|fil|expr|(fi|e|ex|exp)[= ]|so[u=]|match|glob|iglob|incl|from))'
  writing_reader: '^((sed|yq) (.* )?(-[a-zA-Z]*i|--in)|g?awk .*inplace|find .* -(delete|fprint|fls)|(sort|tree|base64) (.* )?(-\w*o|--o)|(uniq|xxd) (.* )?[^- ]\S* [^- ])'
  file_tools: [
    bzip2, chmod, cp, gunzip, gzip, ln, mkdir, mktemp, mv, patch, rm, rmdir, tar, tee, touch, truncate, unlink, unzip,
    xz, zip]
  downloaders: [curl, wget]
  shells: [bash, sh, zsh, dash, source, .]
  interpreter: '^(python[\d.]*|pypy3?|node|tsx|ts-node|bun|deno|ruby|perl|php|lua|Rscript)$'
  build_tools: [
    alembic, ansible-lint, ant, astro, autoflake, bandit, bazel, biome, black, buf, bundle, bunx, c++, cargo, cc, clang,
    clang++, clang-format, clang-tidy, cmake, composer, coverage, ctest, cypress, dart, django-admin, dotnet, elixir,
    esbuild, eslint, flake8, flask, flutter, g++, gcc, ginkgo, go, gofmt, gofumpt, goimports, golangci-lint, gotestsum,
    gradle, gunicorn, hadolint, hatch, hugo, isort, java, javac, jest, jupyter, just, kotlinc, ktlint, lerna, make,
    markdownlint, maturin, meson, mix, mkdocs, mocha, mvn, mypy, next, ng, ninja, nodemon, nox, npm, npx, nuxt, nx, nyc,
    oxlint, pdm, phpstan, phpunit, pip, pip-audit, pip-compile, pip3, pipenv, pkg-config, playwright, pnpm, poetry,
    pre-commit, prettier, prisma, protoc, pyflakes, pylint, pyright, pytest, rails, rake, rollup, rspec, rubocop, ruff,
    rustc, rustfmt, rustup, sbt, shellcheck, shfmt, sphinx-build, stack, staticcheck, stylelint, swift, swiftlint,
    tailwindcss, task, tox, tsc, turbo, ty, uv, uvicorn, uvx, virtualenv, vite, vitest, vue-tsc, webpack, xcodebuild,
    yamllint, yarn, zig]

  git: '^git (-C \S+ |--no-pager |-P |-c (color\.\S+|user\.\S+|core\.pager=cat) )*'
  git_reads: >-
    (blame|cat-file|check-ignore|cherry|count-objects|describe|diff|diff-tree|for-each-ref|grep|help|log|ls-files|ls-remote|ls-tree|merge-base|name-rev|range-diff|rev-list|rev-parse|shortlog|show|show-ref|status)
  git_changes:
    - (add|am|apply|archive|branch|checkout|cherry-pick|clean|clone|commit|fetch|format-patch|fsck|init|merge|mv)
    - (pull|push|rebase|reflog|reset|restore|revert|rm|sparse-checkout|stash|switch|tag|worktree)
    - 'bisect (start|good|bad|skip|reset|log)|submodule (init|status|sync|update)|lfs (ls-files|pull|status)'
    - 'remote( -v| show.*| get-url.*| prune.*| update)? $|config (--\w+ )?(--get\S*|--list|-l|get|list)'
    - 'config (--\w+ )?\w[\w.]* $|config (--local )?user\.(name|email)'

  # Programs that pass only in these forms.
  known_forms:
    - '\S+ (--version|--help|version) $'
    - 'date (-[uRI]\S* |\+\S* |-[dr] \S+ )*$|hostname (-\w )?$|man [\w .-]+$|ping -c |(dig|nslookup|host) '
    - 'kill (-(TERM|INT|HUP|KILL|[0239]|15) )?((%\d*|\$!|[2-9]\d+|1\d\d+) )+$|jobs '
    - 'gh (pr|issue|run|repo|release|workflow) (list|view|status|diff|checks|watch|checkout|clone) '
    - 'gh (pr (create|edit|comment|ready)|issue (create|comment)|search|auth status $)|gh api \S+ (--paginate |(--jq|-q) \S+ )*$'
    - '(docker|podman) (ps|images|logs|build|pull|inspect|info|stats|(image|container|volume|network) ls) '
    - '(docker compose|docker-compose) (-[fp] \S+ )*(up|build|ps|logs|config|pull|start|stop|restart|down $)'
    - '(docker|docker compose|docker-compose) (run|exec) (--rm |-[itT]+ )*\w\S* (pytest|ls|(npm|yarn|go|cargo|make) test) '
    - 'openssl rand |nvidia-smi $|history $|uuidgen '
    - 'kubectl (-n \S+ )?(get|describe|logs|top|explain|config current-context) |helm (lint|list|template|status) '
    - '(terraform|tofu) (fmt|validate|init|plan) |(brew|conda) (list|info|search|activate|env list) |nvm (use|ls) '
    - 'sqlite3 [^- ]\S* (\.(tables|schema)[\w]*|(?i:select)_[^;(]*(\(\*\))?[^;(]*;?) $'

  # Known programs, made to run some other command.
  escapes:
    - 'g?awk .*(system_*\(|getline|\|&|(\||print[^;}]*>)_*"|ENVIRON)'
    - 'sed (.* )?(\S*[;{\n])?[\d,$]*((/[^/ ]*/)?[ewWrR](_| )|[wWrR][/~.]|[\d$][wWrR])|sed .*[/|#][gpiI\d]*[ew][gp]*(_+[/~.]| |;)'
    - '(g?awk|sed|make) (.* )?(-[a-zA-Z]*f ?|--(make)?file[= ])(- |/dev/|\$\()'
    - '(rg .*--(pre|hostname-bin)[= ]|fd (.* )?(-\w*[xX]|--exec)|sort .*--compress|zip .* -TT)'
    - 'tar .*(--to-command|--checkpoint-action|--use-compress|--r[sm][ht]-command| -[IFP] |--absolute|--remove-files)'
    - 'git (.* )?(--(exec|upload-pack|receive-pack|open-files-in-pager|output|template|config)|ext::)'
    - 'git (.* )?(rebase (.* )?-\w*x|grep (.* )?-\w*O|clone (.* )?-[uc])'
    - '(go .* -(tool)?exec|make .*(--eval|SHELL=)|cmake -E |(npm|pnpm|yarn|bun) (x|dlx|explore) )'
    - '(bundle|uv|poetry|pdm|pipenv|hatch|stack|rustup|composer|mix) (e|exe|shell|cmd|tool run) |(hatch|rustup) run |(stack|composer|lerna|nx) exec '
    - '(env|uv) (.* )?(-C|--chdir|--project)|python\S* -m (http\.server|smtpd|ftplib|telnetlib|timeit)'
  # Build tools that publish, deploy, drop data, or change the machine.
  releases:
    - '[ :](un)?(publish|deploy|release|upload|push|yank|deprecate|login|adduser|owner|token|destroy|nuke)([:_A-Z-][^. ]*)? '
    - '^((\w*sh|python\S*|node|tsx|ruby) )?(\S*[/_-])?(publish|deploy|release|destroy|nuke|wipe|drop)[\w.-]* '
    - ' (db:(drop|reset|purge)\S*|ecto\.(drop|reset)|flush|reset_db|dropdb|migrate reset|downgrade base|--force-reset) '
    - ' (--global|--system|--break-system-packages|--(extra-)?index-url|--registry|global|self|config (set|get))[ =]'
    - '^(npm|pnpm|yarn|bun) (.* )?-g |^(make|cargo|go|ninja) (.* )?(un)?install '
    - ' (install|add|i|run) (.* )?(git\+\S+|https?://\S+|github:\S+|\S+@latest) '
  # Inline code that reaches files, processes or the network. It is a heuristic: the policy cannot read other languages.
  risky_code:
    - '\b(subprocess|shutil|socket|pty|ctypes|urllib|requests|httpx?|ftplib|smtplib|pickle|base64|importlib|getattr)\b'
    - '\b(os|posix)\b(\.[^p]|\.p[^a]|\s+(as|import)\b)|__\w*(import|builtins|subclasses)__|\b(exec|eval|system|popen|spawn|fork|qx)\w*\b'
    - '(?i)\b(unlink|rmtree|rmdir|rm|remove|rename|chmod|kill|truncate|write_?(text|bytes|file)|appendFile)(Sync|_rf?)?\b'
    - 'child_process|process\.(env|binding)|fetch\(|\b(https|net|dgram|Deno|Bun|FileUtils|ENV|Net|IO|LWP)\b|`|%x|shell_exec|passthru|file_put'
    - 'open\b.*,\s*(mode=)?\\?["''][wax>]|\.env|dotenv[^/]|\.ssh|\.aws|\.pem|id_rsa|credentials|/etc/|~/|expanduser|\.home\(|homedir|chr\(|\\x[0-9a-f]'
  # Variables that make an ordinary program run, load or trust something else.
  risky_variable: >-
    ^(LD_\w+|DYLD_\w+|GIT_(SSH\w*|ASKPASS|EXEC_PATH|EXTERNAL_DIFF|CONFIG\w*|DIR|WORK_TREE|PROXY_COMMAND|SSL\w+)|\w*(PAGER|EDITOR)|VISUAL|BROWSER|LESS\w+|SHELL|HOME|PWD|TMPDIR|CDPATH|IFS|GLOBIGNORE|PATH|NODE_OPTIONS|PYTHONSTARTUP|PERL5OPT|RUBYOPT|(?i:\w+_proxy|npm_config_\w+)|PIP_\w*INDEX_URL)\+?=
  safe_assignment: '^(\w*(PAGER|EDITOR)=(cat|true|:)?|NODE_OPTIONS=--(max.old.space.size=\d+|experimental-[a-z-]*modules)|PATH=(\$PATH:\S+|((\$HOME|~|\$PWD|\.|/usr|/opt)/[\w./-]*bin:)+\$PATH))$'
  secret_variable: '(?i:TOKEN|SECRET|PASSW|_KEY|APIKEY|CREDENTIAL|DATABASE_URL)'
  # These print the environment, with what a `.env` file adds to it.
  prints_environment:
    - '(printenv (-\S+ )*|set |export (-p )?)$|kubectl .*secret|ps \w*e|jq .*(\$ENV|[ _]env )'
    - '(docker compose|docker-compose) (-\S+ \S+ )*config |(docker|podman) inspect |make (.* )?(-[a-zA-Z]*p[a-z]* |--print-data)'
    - '(npm|pnpm|yarn|bun) (-\S+ |run |run-script )*env |python\S* (.* )?-m ?dotenv'
  prints_no_values:
    - '(docker compose|docker-compose) (-[fp] \S+ )*config (-q|--(quiet|services|volumes|profiles|images)) $'
    - '(docker|podman) inspect (-f |--format[= ])\{\{_?(json_)?\.(Id|Name|State|Mounts|NetworkSettings)[\w.]*\}\} ([^- ]\S* )+$'
  discarding_git:
    - 'reset (.* )?--(ha|me)|clean ((-[^n -]+|--([^d ]\S*)?|[^- ]\S*) )*$|stash (drop|clear)|reflog (expire|delete)'
    - '(checkout|switch) (.* )?(-[fBC]|--force|--force-create|--discard-changes) |worktree remove (.* )?(-f|--force)'
    - 'branch (.* )?(-\w*[Df]|--force)|rm (.* )?-\w*f\w* (.* )?(\.|\*) '
  # These overwrite the files that they name. One file at a time is everyday work, but a folder or a pattern is not.
  restoring_git:
    - '(checkout|restore) (.* )?((\S*/)?\.\.?|\S*/|\S*[*?\[]\S*|:\S*|\{\}|--pathspec-from\S*) '
    - '(checkout (.* )?--|restore( (-s|--source) \S+)?( -\S+)*)( [^- ]\S*)* (\S*/)?\.?[a-z0-9_][\w-]* $'
  keeps_files: '(checkout (-q )?-b |restore (-S|--staged) (-- )?([^- ]\S* )+$)'
  # A request whose only address is this machine.
  local_request: '^curl ((-[a-zA-Z]*[XHdFow]|--(data\S*|json|header|request)) \S+ |-\S+ |(https?://)?(localhost|127\.0\.0\.1)(:\d+)?(/\S*)? )+$'
