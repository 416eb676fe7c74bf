session:
  facts: {client: claude-code, workspace: /home/dev/app, home: /home/dev}

tests:
  the workspace is open, less its secrets:
    - {call: read, args: {paths: [/home/dev/app/main.py]}, expect: ok}
    - {call: read, args: {paths: [/home/dev/app/.env]}, expect: denied, rule: deny.secret-file}
    - {call: write, args: {paths: [/home/dev/app/main.py], content: x}, expect: ok}
    - {call: write, args: {paths: [/etc/hosts], content: x}, expect: pending, rule: approve.write-outside}
