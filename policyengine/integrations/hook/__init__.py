"""The resident engine behind `policyengine-hook`, and the hook's installer.

| Module       | Job                                                              |
|--------------|------------------------------------------------------------------|
| `server`     | Serves the socket, and exits when idle                           |
| `deployment` | Holds the engine, and loads it again when its files change       |
| `governor`   | Answers one event: a prompt, a call or its outcome               |
| `clients`    | What differs between Claude Code, Codex and Gemini CLI           |
| `events`     | Reads an event                                                   |
| `tools`      | Maps the clients' built-in tools to one catalog                  |
| `protection` | Finds calls that would change the policy or switch the hook off  |
| `reach`      | Judges the files that a call reaches without naming them         |
| `line`       | Finds what a shell line would read and change                    |
| `readers`    | Reads the options of grep, ripgrep, find and the like            |
| `pipes`      | Follows the names of files from one command to another           |
| `texts`      | Finds the arguments that are patterns or messages, and no files  |
| `listings`   | Asks `find` and `git` which files a command would list           |
| `search`     | Lists the files that a search would read                         |
| `patterns`   | Decides whether a search's patterns could match in a file        |
| `paths`      | Resolves links, globs and `~`                                    |
| `notes`      | What must be remembered from one event to the next               |
| `install`    | Adds the hook to a client's settings                             |
"""
