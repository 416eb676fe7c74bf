"""Operating many workers through their shared store.

| Module | Job |
|---|---|
| `heartbeat` | A worker's background thread: reads blocks, and reports its status and audit checkpoint |
| `blocklist`, `report` | What that thread has read, and what it writes |
| `expiry` | Logs the approvals that have expired |
| `watch` | Reloads the policy when its files change |
| `blocks`, `status`, `erasure`, `verify` | What an operator can do |
| `log_lines` | Reads an audit log for `verify` |
| `operator` | Those operations on a store alone, for when no policy can be loaded |
"""
