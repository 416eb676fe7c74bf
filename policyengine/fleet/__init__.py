"""Operating many workers through their shared store.

| Module | Job |
|---|---|
| `heartbeat` | A worker's background thread: reads blocks, and reports its status and audit checkpoint |
| `expiry` | Logs the approvals that have expired |
| `watch` | Reloads the policy when its files change |
| `blocks`, `status`, `erasure`, `verify` | What an operator can do |
| `operator` | Those operations on a store alone, for when no policy can be loaded |
"""
