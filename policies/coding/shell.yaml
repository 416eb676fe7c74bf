# Shell commands. A line is judged by every command that it runs, and by the paths that those name.
version: 1

variables:
  parsed: >-
    parses(args.command) ? commands(args.command.replace('$(git branch --show-current)', 'HEAD')) : []
  # Each command with its `text` for patterns, and its arguments with the usual variables written as paths.
  spelled: >-
    parsed.map(c, {
      'command': c,
      'text': c.words.transformList(i, word, (i == 0 ? c.program : word.replace(' ', '_').replace('\n', ';')) + ' ').join(),
      'arguments': c.words.transformList(i, word, i > 0,
        word.replace('${HOME}', '~').replace('$HOME', '~').replace('$PWD/', './').replace('$TMPDIR/', '/tmp/'))})
  # A searcher's pattern is its first operand, whatever that looks like. BSD's `sed -i ''` has one more before it.
  located: >-
    spelled.map(s, {
      'command': s.command,
      'text': s.text,
      'arguments': s.arguments,
      'leading': s.arguments.transformList(i, word, !word.matches('^-.') || s.command.words[i] == '--', i)
        .transformList(n, i, n == 0 || n == 1 && s.text.startsWith('sed -i  '), i)})
  # `kind` is what a command can do to the files that it names. `names` are the words that may be files.
  classified: >-
    located.map(s, {
      'command': s.command,
      'text': s.text,
      'kind': s.command.program in harmless ? 'harmless'
        : s.text.matches(writing_reader) || s.command.program in file_tools + downloaders ? 'changes'
        : s.command.program in listers ? 'lists'
        : s.command.program in readers || s.text.matches(git + git_reads + ' ') ? 'reads'
        : s.command.program == 'git' ? 'changes' : 'runs',
      'names': s.arguments
        .transformList(i, word, !(word in facts.texts)
          && (!(i in s.leading) || !(s.command.program in searchers) || s.text.matches(pattern_option)), word)
        .filter(word, !word.matches(r'^--?(exclude|ignore|glob=!)|^!'))
        .map(word, word.matches(r'^[\w-]+=') ? word.substring(word.indexOf('=') + 1)
          : word.matches(r'^-[a-zA-HJKM-Z][/~.]') ? word.substring(2) : word)
        .filter(word, !word.startsWith('-') && !(word == '/' && s.command.program in ['awk', 'cut', 'sort']))})
  # Where each `cd` goes, as written. With no operand, or with `-`, it may go anywhere.
  moves: >-
    classified.transformList(i, c, c.command.program in ['cd', 'pushd'] && i < size(classified) - 1,
      {'at': i, 'to': size(c.names) == 0 || c.names[0].contains('$') ? '~' : c.names[0]})
  # Outside a plain `&&` chain, a command may run although a `cd` before it failed or did not last.
  folder_in_doubt: size(moves) > 0 && args.command.matches(r'[;(\n`]|\|\||[^&>]&[^&>]|sh -\w*c|popd')
  # `paths` are absolute: the working folder, then the redirects out, then the names. To resolve a path, its parts are
  # joined with a line break before each absolute one, and what follows the last break is kept.
  run: >-
    classified.transformList(i, c, {
      'at': i,
      'program': c.command.program,
      'command': c.command,
      'text': c.text,
      'kind': c.kind,
      'names': c.names,
      'redirects': has(c.command.redirects_out) ? size(c.command.redirects_out) : 0,
      'paths': (['.'] + (has(c.command.redirects_out) ? c.command.redirects_out : []) + c.names)
        .map(name, ([args.cwd] + moves.map(move, move.at < i, move.to) + [name.replace('\n', '_')])
          .map(part, part.startsWith('/') ? '\n' + part
            : part.matches('^~(/|$)') ? '\n' + facts.home + part.substring(1)
            : part.startsWith('~') ? '\n' + facts.home + '/.' + part : '/' + part).join())
        .map(path, path.substring(path.lastIndexOf('\n') + 1))
        .map(path, (path + '/').startsWith(link) ? facts.workspace + path.substring(size(link) - 1) : path)
        .map(path, path.replace('\\', '_').replace('$', '_').replace('%', '_').replace('`', '_'))})

  # What the rules in policy.yaml judge: for each command, a list of paths.
  changed: >-
    run.map(c, c.paths.transformList(i, path,
        (c.kind in ['changes', 'runs'] || i > 0 && i <= c.redirects) && !path.matches(r'^/dev/(null|std(in|out|err))$'),
        path))
  searched: >-
    run.map(c, c.paths.transformList(i, path, c.kind == 'reads' && (i == 0 || i > c.redirects)
        || i > 0 && c.kind == 'lists' && feeds_names, path))
  # Some command takes the names of files from another, or from a variable.
  feeds_names: >-
    run.exists(c, c.kind != 'harmless' && c.command.expansions.exists(word, word.matches(r'\$|\{\}')))
    || run.exists(c, c.text.matches('^find .* -(exec|ok)')) && run.exists(c, c.kind in ['reads', 'runs'])
  opened: >-
    run.map(c, (
        (c.kind in ['harmless', 'lists'] && !feeds_names && !(c.program in ['cd', 'pushd'])
          || c.text.matches(git + '(check-ignore|rm (-r )?--cached) ') ? [] : c.names)
        + (feeds_names ? c.command.assignments : [])
        + (has(c.command.redirects_in) ? c.command.redirects_in : [])
        + (has(c.command.redirects_out) ? c.command.redirects_out : [])
      ).filter(word, !word.contains('\n') && !word.matches('^https?://')))

  # Variables that the line sets only to plain relative names, as in `for f in src/*.py`.
  assigned: parsed.map(c, c.assignments.join('\n')).join('\n').split('\n')
  plain_variables: >-
    assigned.filter(each, each != '').all(each, each.matches(r'^\w+=[\w*][\w*/.-]*$') && !each.matches(r'/\.|=\*+/?$'))
      && !parsed.exists(c, c.program in ['read', 'unset'])
      ? assigned.map(each, each != '', '$' + each.split('=')[0]) : []
  interpreters: run.filter(c, c.program.matches(interpreter) || c.program in ['uv', 'rails', 'django-admin'])
  # Whether the line names a secrets file anywhere, as in a string of inline code.
  mentions_secret: >-
    args.command.replace('"', '\n').replace("'", '\n').replace('\\', '\n').replace(' ', '\n').matches('(?m)' + secret_file)
  scripts: run.filter(c, c.program in shells && size(c.names) > 0 || c.program != '' && c.command.words[0].contains('/'))
  filters_by_name: >-
    run.exists(c, c.text.matches(r'^find .* -i?(name|path) \S*\w|^find .* -empty') && !c.text.matches(r' (!|-not|\.git) '))
    && !run.exists(c, c.program in ['rm', 'mv'] && !args.command.matches(r'^[^;&|\n]*;?[^;&|\n]*(&1)?$'))
  saves_text: size(savers) > 0
  # As in `curl ... | tar x` or `curl ... | git apply`.
  saves_input: run.exists(c, c.command.piped && c.kind == 'changes')
  savers: >-
    run.filter(c, c.program == 'tee' || c.program in ['cat', 'echo', 'printf', 'base64', 'xxd']
      && has(c.command.redirects_out) && c.command.redirects_out.exists(path, path != '/dev/null'))

deny:
  no-workspace:
    description: A missing fact denies every line, and not only those that happen to reach a test of it.
    tools: shell
    when: facts.workspace == ''
    message: The host has not said which folder the project is in.
  force-push:
    tools: shell
    when: run.exists(c, c.text.matches(r'^git (.* )?push (.* )?(-[a-zA-Z]*f|--for|--mi|\+)'))
    message: A force push overwrites other people's work. Push to a new branch, or leave it to the user.
  wipe:
    tools: shell
    when: >-
      run.exists(c, c.program == 'rm' && c.paths.exists(i, path, i > c.redirects
        && pathWithin(facts.home, path.endsWith('/*') ? path + '/..' : path)))
      && !run.exists(c, c.program == 'find')
    message: This would delete the home folder, or more.
  download-to-shell:
    tools: shell
    when: >-
      !parses(args.command)
      && args.command.matches(r'\b(curl|wget)\b.*\|\s*(sudo\s+(-\S+\s+)*)?\w{0,2}sh\b|(sh|eval|source)\s.*[$<]\(\s*(curl|wget)\b')
    message: Do not run a download unread. Save it to a file and read it first.

approve:
  unknown-line:
    tools: shell
    when: >-
      !parses(args.command)
    message: The policy cannot tell which commands this line runs.
  unknown-program:
    description: A program named by a relative path is the project's own, and is trusted as its tests are.
    tools: shell
    when: >-
      run.exists(c, !(
        c.program in harmless + listers + readers + file_tools + downloaders + shells + build_tools
        || c.program.matches(interpreter)
        || c.text.matches(git + '((' + git_reads + '|' + git_changes.join('|') + ')( |$))')
        || c.text.matches('^(' + known_forms.join('|') + ')')
        || c.command.words[0].matches(r'^[\w.][\w./-]*/[\w.-]+$') && !c.command.words[0].contains('..')
        || c.command.words[0].startsWith(facts.workspace + '/') && !c.command.words[0].contains('..')))
    message: This runs a program, or a subcommand, that is not on the policy's lists.
  unknown-path:
    tools: shell
    when: >-
      run.exists(c, !has(c.command.redirects_in) || !has(c.command.redirects_out)
        || (c.kind in ['changes', 'reads'] || c.program in shells) && !c.text.matches(git + git_reads + '|^mkdir [^$]*$')
          && c.command.expansions.filter(word, !word.matches(r'^--(include|exclude|exclude-dir)=[^$]*$')).exists(word,
            word.matches(r'\$|\{.*(,|\.\.)') && !(word in plain_variables) && !word.matches(r'^\$(HOME|PWD|TMPDIR)/[^${]*$')
              && !(word == '$(...)' && c.program in ['diff', 'comm'] && !args.command.matches(r'\$\(|`'))
            || word.contains('{}') && (c.kind == 'changes' || args.command.matches(r'\bls\s+-\w*[aAf]'))
            || word.matches(r'(^|/)\.[^/.][^/]*[*?\[]|(^|/)\.[*?\[]|[?\]][^/]*$|(^|/)[a-z][^/*]*\*$|\.\w+\*|^[/~].*[*?\[].*/')
              && (c.kind == 'reads' || c.program != 'rm' || word.matches(r'(^|/)\.(g\w*)?[*?\[]'))
            || word.matches(r'^(/etc|~|\$HOME)/[^/]*\*')))
      || folder_in_doubt && run.exists(c, c.kind == 'changes' || c.redirects > 0 && c.paths[1] != '/dev/null') && (
        moves.exists(move, move.to.contains('..') || move.to.matches('^[/~]') && size(moves) > 1)
        || run.exists(c, c.program in ['rm', 'mv'] && c.names.exists(name, name.matches(r'^[./*]+$'))
          || c.kind == 'changes' && c.names.exists(name, name.contains('..'))
          || has(c.command.redirects_out) && c.command.redirects_out.exists(name, name.contains('..'))))
      || run.exists(c, c.program in ['cd', 'pushd'] && c.command.expansions.exists(word, word.matches(r'[*?\[{]')))
    message: Which files this touches is known only when it runs.
  unknown-files:
    tools: shell
    when: facts.unknown_files && run.exists(c, c.kind == 'reads' && c.command.expansions.exists(word, word.contains('{}')))
    message: This reads files whose names another command makes up as it runs.
  discard-work:
    tools: shell
    when: >-
      run.exists(c, c.text.matches(git + '(' + discarding_git.join('|') + ')')
        || c.text.matches(git + '(' + restoring_git.join('|') + ')') && !c.text.matches(git + keeps_files)
        || c.text.matches(git + '(checkout|restore) ') && !c.text.matches(git + keeps_files)
          && c.names.exists(name, name in facts.folders)
        || c.text.matches(r'^find .* -delete') && !filters_by_name
        || c.text.matches(r'^(mv|ln) .* /dev/null |^cp (.* )?/dev/null ')
        || c.text.matches(r'^chmod (.* )?(0?777|[2467]\d\d\d|0+|\w*\+\w*s\w*|[ao]\w*\+\w*w\w*) ')
        || c.program in ['rm', 'mv'] && !filters_by_name && c.paths.exists(i, path,
          i > c.redirects && (c.program == 'rm' || i < size(c.paths) - 1) && (scratch + [facts.workspace]).exists(folder,
            pathWithin(folder, path.endsWith('/*') ? path + '/..' : path))))
    message: This discards work that may have no other copy, or removes a protection.
  change-remote:
    tools: shell
    when: >-
      run.exists(c, c.text.matches(git + r'push (.* )?(-[a-zA-Z]*d|--de|--pru|:|\S+://|\S+@\S+:)')
        || c.text.matches(git + r'(push|commit|merge) (.* )?--no-veri'))
    message: This deletes a remote branch, pushes to an unnamed remote, or skips the repository's hooks.
  release:
    tools: shell
    when: >-
      run.exists(c, c.kind == 'runs' && !c.text.matches(r'^(gh|pytest|jest|vitest|\S+ (-m pytest|test)) ')
        && c.text.matches(releases.join('|')))
    message: This may publish, deploy, drop data, or install from an unusual place.
  send-data:
    tools: shell
    when: >-
      run.exists(c, c.program in downloaders && (
        c.text.matches(metadata_address) || c.text.matches(r'(?i) (file|ftp|gopher|dict|scp|sftp|smtp|telnet)s?:')
        || c.text.matches(r' (-[a-zA-Z]*[Kx]|--(config|unix|abstract|proxy|resolve|connect-to|netrc|exec|input))')
        || c.text.matches(r' (-[a-zA-Z]*[dFT]|-[a-zA-Z]*X ?[^GH ]|@|--(data|form|json|upload|request|post|body|method|url-query))')
          && !c.text.matches(local_request)))
      || run.exists(c, c.text.matches('^(dig|nslookup|host|ping|gh|git (.* )?(ls-remote|clone|fetch)) ')
        && c.command.expansions.exists(word, word.matches(r'\$|\{\}')))
    message: This sends data to another machine, or reaches an address that is not an ordinary web page.
  unread-code:
    description: Code that comes with the line, from a download or through a pipe, is in no file that anyone has read.
    tools: shell
    when: >-
      run.exists(c, c.text.matches('^(' + escapes.join('|') + ')'))
      || interpreters.exists(c,
        c.command.piped && !c.text.matches(r'^\S+ (-\S+ )*(-[a-zA-Z]*[cmeE] |[\w./-]+\.\w+ )')
        || c.text.matches(r' (-[a-zA-Z]*[ceEpr]|--eval|--print|eval|runner) ') && c.command.expansions.exists(word, word.matches(r'\$|\{\}'))
        || c.text.matches(r'^\S+ (-[^m ]\S* )*(\$\(|\{\})')
        || (saves_text || args.command.contains('<<') && !c.text.matches(r' -m |^uv ')
          || c.text.matches(r'^\S+ (-\S+ |-[^m ]\S* [\w:-]+ )*(-[a-zA-Z]*[ceEpr]|--eval|--print|eval |runner )|shell -c'))
          && (mentions_secret || args.command.replace('os.getcwd(', '').replace('os.listdir(', '').matches(risky_code.join('|'))))
      || scripts.exists(c, savers.exists(saver, saver.at < c.at))
      || run.exists(c, c.program in downloaders && c.text.matches(r'^wget | (-[a-zA-Z]*[oO] ?[^/]|-[a-zA-Z]*o /[^d]|--output|--remote-name)')
          || c.program in downloaders && (c.redirects > 0 && c.paths[1] != '/dev/null' || saves_text || saves_input))
        && run.exists(c, c.kind == 'runs' || c.program == 'chmod')
      || scripts.exists(c, c.program in shells ? c.paths.exists(path, !pathWithin(path, facts.workspace))
        : c.command.words[0].matches(r'^/(var/)?tmp/|^/dev/'))
    message: This runs code that the policy cannot check.
  environment:
    tools: shell
    when: >-
      assigned.exists(each, each.matches(risky_variable) && !each.matches(safe_assignment))
      || run.exists(c, c.text.matches('^(' + prints_environment.join('|') + ')')
        && !c.text.matches('^(' + prints_no_values.join('|') + ')'))
      || run.exists(c, c.program == 'env') && args.command.matches(r'\benv(\s+-\S+)*\W?\s*($|\d?>|[|;&)\n])')
      || run.exists(c, c.command.expansions.exists(word, word.matches(r'\$\{?\w*' + secret_variable))
        || c.program == 'printenv' && c.text.matches(secret_variable))
    message: This shows variables that may hold secrets, or sets one that changes what programs run.
