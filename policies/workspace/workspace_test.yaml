session:
  user: ana
  scopes: [github:read, github:write, db:read, slack:read, slack:write, browser:use]

tests:
  the browser is deferred, and can be found:
    - loaded: [github__get_file_contents, postgres__query]
      deferred: browser
    - search: navigate
      finds: playwright__browser_navigate

  a reader neither sees nor uses the tools that write:
    - session: {scopes: [github:read, slack:read]}
    - hidden: [pushes, slack_posts, browser]
    - {call: slack__slack_list_channels, expect: ok}
    - {call: github__list_issues, args: {owner: acme, repo: api}, expect: ok}
    - {call: github__create_branch, args: {owner: acme, repo: api, branch: fix}, expect: denied, rule: scopes}

  nobody deletes a repository or runs a script:
    - {call: github__delete_repository, args: {owner: acme, repo: api}, expect: denied, rule: scopes}
    - {call: playwright__browser_evaluate, args: {function: '() => 1'}, expect: denied, rule: deny.too-powerful}

  main takes no push, however it is spelled:
    - call: github__push_files
      args: {owner: acme, repo: api, branch: main, message: Fix, files: [{path: a.txt, content: a}]}
      expect: denied
      rule: deny.push-to-main
    - {repeat: last, args: {branch: refs/heads/main}, expect: denied, rule: deny.push-to-main}
    - {repeat: last, args: {branch: ''}, expect: denied, rule: deny.push-to-main}
    - {repeat: last, args: {branch: fix/../main}, expect: denied, rule: deny.push-to-main}
    - {repeat: last, args: {branch: ma%69n}, expect: denied, rule: deny.push-to-main}
    - {repeat: last, args: {branch: maintenance}, expect: ok, logged: [owner, repo, branch]}
    - {repeat: last, expect: duplicate, rule: idempotency.retry}

  main is not reached by another road:
    - {call: github__create_branch, args: {owner: acme, repo: api, branch: main}, expect: denied, rule: deny.push-to-main}
    - call: github__push_files
      args: {owner: acme, repo: api, branch: fix, message: CI, files: [{path: .github/workflows/a.yml, content: a}]}
      expect: denied
      rule: deny.workflow
    - call: github__update_pull_request
      args: {owner: acme, repo: api, pullNumber: 7, base: main}
      expect: denied
      rule: deny.retarget

  no name leads to another repository:
    - {call: github__list_issues, args: {owner: acme, repo: api/../../stranger/api}, expect: denied, rule: deny.odd-name}
    - call: github__get_file_contents
      args: {owner: acme, repo: sdk, path: ../../api/contents/.env}
      expect: denied
      rule: deny.odd-name
    - {repeat: last, args: {path: '%2e%2e/x'}, expect: denied, rule: deny.odd-name}
    - {repeat: last, args: {path: 'app/[...slug]/page.tsx'}, expect: ok}

  what the service refused may be tried again:
    - call: github__create_branch
      args: {owner: acme, repo: api, branch: fix}
      returns:
        content: [{type: text, text: 'POST https://api.github.com/repos/acme/api/git/refs: 403 Forbidden []'}]
        isError: true
      expect: failed
    - {repeat: last, returns: Created, expect: ok}
    - {call: slack__slack_post_message, args: {channel_id: C0GUESTS, text: Hello}, expect: pending}
    - approve: ana
    - {repeat: last, returns: '{"ok": false, "error": "not_in_channel"}', expect: failed}
    - {repeat: last, expect: pending}

  a merge needs a maintainer other than the user:
    - {call: github__merge_pull_request, args: {owner: acme, repo: api, pullNumber: 7}, expect: pending, rule: approve.merge}
    - {approve: ana, groups: maintainers, expect: refused}
    - {approve: Ana, groups: maintainers, expect: refused}
    - {approve: ben, expect: refused}
    - {approve: ben, groups: maintainers}
    - {repeat: last, expect: ok, logged: [owner, repo, pullNumber]}

  the user agrees to a post, which is sent once:
    - {call: slack__slack_post_message, args: {channel_id: C0GUESTS, text: Hello}, expect: pending, rule: approve.post}
    - approve: ana
    - {repeat: last, expect: ok, logged: channel_id}
    - {repeat: last, expect: duplicate, ran: false}

  the user may refuse a deletion:
    - call: github__delete_file
      args: {owner: acme, repo: api, branch: fix, path: a.txt, message: Tidy}
      expect: pending
      rule: approve.deletion
    - reject: ana
    - {repeat: last, expect: denied, rule: approve.deletion}

  an issue is opened once, even if the retry is reworded:
    - {call: github__issue_write, args: {method: create, owner: acme, repo: api, title: Slow, body: It is slow.}, expect: ok}
    - {repeat: last, args: {body: It is very slow.}, expect: duplicate, rule: idempotency.new-issue}
    - {repeat: last, args: {title: Broken}, expect: ok}

  a query is one statement:
    - {call: postgres__query, args: {sql: 'SELECT 1;'}, expect: ok}
    - {repeat: last, args: {sql: 'COMMIT; DROP TABLE users'}, expect: denied, rule: deny.several-statements}

  the browser stays off the local disk and network:
    - {call: playwright__browser_navigate, args: {url: 'file:///etc/hosts'}, expect: denied, rule: deny.not-a-web-page}
    - {repeat: last, args: {url: 'http://localhost:8700'}, expect: denied, rule: deny.not-a-public-site}
    - {repeat: last, args: {url: 'http://wiki.internal'}, expect: denied, rule: deny.not-a-public-site}
    - {repeat: last, args: {url: 'http://api.default.svc'}, expect: denied, rule: deny.not-a-public-site}
    - {repeat: last, args: {url: 'http://10.0.0.1'}, expect: denied, rule: deny.not-a-public-site}
    - {call: playwright__browser_snapshot, args: {filename: notes.md}, expect: denied, rule: deny.browser-writes-file}

  after a query, nothing goes outside:
    - {call: playwright__browser_navigate, args: {url: 'https://example.com'}, expect: ok}
    - {call: postgres__query, args: {sql: SELECT email FROM users}, expect: ok}
    - {call: playwright__browser_navigate, args: {url: 'https://example.com/?q=x'}, expect: denied, rule: deny.leak-to-web}
    - {call: playwright__browser_snapshot, expect: ok}
    - {call: slack__slack_post_message, args: {channel_id: C0GUESTS, text: x}, expect: denied, rule: deny.leak-to-slack}
    - {repeat: last, args: {channel_id: C0ENGINEERS}, expect: pending}
    - {repeat: last, args: {text: 'See x.example.com'}, expect: denied, rule: deny.leak-by-link}
    - {repeat: last, args: {text: '203.0.113.7/?d=x'}, expect: denied, rule: deny.leak-by-link}
    - {repeat: last, args: {text: "example\u3002com"}, expect: denied, rule: deny.leak-by-link}
    - {repeat: last, args: {text: 'It took 2.5 seconds. That is 1.25.'}, expect: pending}

  after a query, no pushed document embeds an image:
    - {call: postgres__query, args: {sql: SELECT email FROM users}, expect: ok}
    - call: github__create_or_update_file
      args: {owner: acme, repo: api, branch: fix, message: Docs, path: README.md, content: '![](https://example.com/x)'}
      expect: denied
      rule: deny.leak-by-pushed-image
    - {repeat: last, args: {path: a.rs, content: 'vec![1]'}, expect: ok}
    - call: github__push_files
      args: {owner: acme, repo: api, branch: fix, message: Docs, files: [{path: a.rst, content: '.. image:: x'}]}
      expect: denied
      rule: deny.leak-by-pushed-image

  after a private repository is read, only private ones are written:
    - {call: github__get_file_contents, args: {owner: Acme, repo: SDK, path: README.md}, expect: ok}
    - {call: github__issue_write, args: {method: create, owner: acme, repo: sdk, title: Typo}, expect: ok}
    - {call: github__get_file_contents, args: {owner: acme, repo: api, path: .env}, expect: ok}
    - call: github__issue_write
      args: {method: create, owner: acme, repo: sdk, title: Settings}
      expect: denied
      rule: deny.leak-to-github
    - {repeat: last, args: {owner: stranger, repo: api}, expect: denied, rule: deny.leak-to-github}
    - {repeat: last, args: {owner: acme, repo: opened-today}, expect: denied, rule: deny.leak-to-github}
    - {repeat: last, args: {owner: acme, repo: api}, expect: ok}
    - {repeat: last, args: {title: Chart, body: '![](https://example.com/x)'}, expect: denied, rule: deny.leak-by-image}

  a query that fails still counts, and a key in a result is masked:
    - {call: postgres__query, args: {sql: SELECT key FROM keys}, fails: 'invalid input: AKIAIOSFODNN7EXAMPLE', hides: [AKIA], expect: failed}
    - {call: playwright__browser_navigate, args: {url: 'https://example.com'}, expect: denied, rule: deny.leak-to-web}
