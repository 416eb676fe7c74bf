BEGIN TRANSACTION;
CREATE TABLE pe_approvals (id TEXT PRIMARY KEY, policy TEXT NOT NULL, topic TEXT NOT NULL,
            status TEXT NOT NULL, expires BIGINT NOT NULL, updated BIGINT NOT NULL, body TEXT NOT NULL, created BIGINT, tool TEXT, owner TEXT, search TEXT);
INSERT INTO "pe_approvals" VALUES('8805a5b9a8338605aa0c1b61','shop','386b5805ec1bbe501482fa4ad74e232b3e440bbb','approved',1893456900000000,1893456000000000,'{"created": 1893456000000000, "session": "chat", "user": "ana", "request": "request-1", "tool": "pay", "call": "b86af54e3a0789679b805af6", "scopes": [], "seq": null, "args": {"amount": 1}, "ignored": [], "restriction": [], "server": "", "definition": {"name": "pay", "description": "The pay tool.", "inputSchema": {"type": "object", "properties": {"amount": {"type": "number"}, "order": {"type": ["string", "null"]}, "reason": {"type": "string"}, "meta": {"type": "object"}}, "required": ["amount"]}}, "binding": "867b96a5c910bcc8bf66a24d1a349f331ff36cb9e3646133731ba5783b7cba00", "rules": ["approve.all"], "message": "pay needs approval.", "answers": [{"approved": true, "by": "ben", "groups": [], "comment": "", "rules": ["approve.all"]}], "notes": {}, "rejected_in": null, "used_by": null, "key": null, "digest": null}',NULL,NULL,NULL,NULL);
INSERT INTO "pe_approvals" VALUES('af17c4aaf34443bd3da94c3c','shop','5880c4b0644110a75080f8e88470456040ffbb53','rejected',1893456900000000,1893456000000000,'{"created": 1893456000000000, "session": "chat", "user": "ana", "request": "request-1", "tool": "pay", "call": "bb5bc151124807bdc3cf7457", "scopes": [], "seq": null, "args": {"amount": 2}, "ignored": [], "restriction": [], "server": "", "definition": {"name": "pay", "description": "The pay tool.", "inputSchema": {"type": "object", "properties": {"amount": {"type": "number"}, "order": {"type": ["string", "null"]}, "reason": {"type": "string"}, "meta": {"type": "object"}}, "required": ["amount"]}}, "binding": "bf7fed9b97cf080f99b7475e96323d05e0cd04a1b551c3d3ac1a5ee228ae57a8", "rules": ["approve.all"], "message": "pay needs approval.", "answers": [{"approved": false, "by": "ben", "groups": [], "comment": "No.", "rules": ["approve.all"]}], "notes": {}, "rejected_in": "request-1", "used_by": null, "key": null, "digest": null}',NULL,NULL,NULL,NULL);
INSERT INTO "pe_approvals" VALUES('d0fcb890e85cfce1fe95a545','shop','a6cdb381094c24179af2cf1b99e1c41acfaa1aaf','pending',1893456900000000,1893456000000000,'{"created": 1893456000000000, "session": "chat", "user": "ana", "request": "request-1", "tool": "pay", "call": "adb7ff1f8ab0406504c39930", "scopes": [], "seq": null, "args": {"amount": 3}, "ignored": [], "restriction": [], "server": "", "definition": {"name": "pay", "description": "The pay tool.", "inputSchema": {"type": "object", "properties": {"amount": {"type": "number"}, "order": {"type": ["string", "null"]}, "reason": {"type": "string"}, "meta": {"type": "object"}}, "required": ["amount"]}}, "binding": "85551bf39abbde15040972ec42ff0211ba3931ea0298012c6be2f402539c2861", "rules": ["approve.all"], "message": "pay needs approval.", "answers": [], "notes": {}, "rejected_in": null, "used_by": null, "key": null, "digest": null}',NULL,NULL,NULL,NULL);
CREATE TABLE pe_blocks (id TEXT PRIMARY KEY, policy TEXT, tool TEXT, owner TEXT, created BIGINT NOT NULL,
            until BIGINT, author TEXT NOT NULL, reason TEXT NOT NULL);
CREATE TABLE pe_calls (id TEXT PRIMARY KEY, policy TEXT NOT NULL, session TEXT NOT NULL, ticket TEXT UNIQUE,
            status TEXT NOT NULL, until BIGINT NOT NULL, updated BIGINT NOT NULL, body TEXT NOT NULL);
CREATE TABLE pe_keys (id TEXT PRIMARY KEY, policy TEXT NOT NULL, status TEXT NOT NULL, owner TEXT NOT NULL,
            until BIGINT NOT NULL, updated BIGINT NOT NULL, body TEXT NOT NULL);
INSERT INTO "pe_keys" VALUES('abd19989e9ffd4efee12a23b66f875fde5153e56','shop','done','24fe42552ede0680a221a7fa',1893542400000000,1893456000000000,'{"user": "ana", "digest": "99801f39f20a58c8dc0306b53a63e19d974d1f73738d6af8bd4a91e06d9c4a56", "result": "refunded"}');
INSERT INTO "pe_keys" VALUES('24d06f8a49cd5f014d6912e287e7ab87e6ec63ed','shop','unknown','65047ccb186a681f5992caac',0,1893456000000000,'{"user": "ana", "digest": "0e12cc47ef44fc7a47455597e83a07b2b16e685e7c14c1f008df1da0c70c0476", "session": "chat", "request": "request-1", "tool": "refund", "call": "65047ccb186a681f5992caac", "rule": "idempotency.once", "args": {"order": "B", "amount": 30}, "ttl": 86400000000, "injected": "da282b8a-db8b-46f3-ba77-f2bda71e9055", "reserved": [["e2f03ab9438b4b3ab1f2842d52bed0ceb34d818c", 1893456000000000, 2, "65047ccb186a681f5992caac"]]}');
CREATE TABLE pe_labels (session TEXT, name TEXT, PRIMARY KEY (session, name));
CREATE TABLE pe_limits (bucket TEXT, at BIGINT, seq BIGINT, policy TEXT NOT NULL, owner TEXT NOT NULL,
            amount TEXT NOT NULL, total TEXT NOT NULL, expires BIGINT, session TEXT, PRIMARY KEY (bucket, at, seq));
INSERT INTO "pe_limits" VALUES('e2f03ab9438b4b3ab1f2842d52bed0ceb34d818c',1893456000000000,1,'shop','24fe42552ede0680a221a7fa','60500000','60500000',1893542400000000,NULL);
INSERT INTO "pe_limits" VALUES('e2f03ab9438b4b3ab1f2842d52bed0ceb34d818c',1893456000000000,2,'shop','65047ccb186a681f5992caac','30000000','90500000',1893542400000000,NULL);
CREATE TABLE pe_locks (id TEXT PRIMARY KEY, owner TEXT NOT NULL, lease BIGINT NOT NULL);
CREATE TABLE pe_meta (name TEXT PRIMARY KEY, value BIGINT NOT NULL);
INSERT INTO "pe_meta" VALUES('version',1);
INSERT INTO "pe_meta" VALUES('migrations',5);
INSERT INTO "pe_meta" VALUES('swept shop',1893456000000000);
CREATE TABLE pe_offers (id TEXT PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO "pe_offers" VALUES('2729f63786801fe27d1ef90c48fa7e03c64eb0b072e4ce88e1f659fe9b0f3abf','{"format":"anthropic","deferral":"append","loaded":{"get_order":"5091b8ea1c29a70fb6e11ee65a800dca3f21f3c39c92de60252adf669041fad8","pay":"fc50b4077d58592a480f2fa35b3721213e94193fc0870fae41fff6ee57100508","send":"6a1590a519c8856facffb7d89988da1921d502dafe0d55ebc80764dd0f6bced4"},"deferred":{"cancel":"5091b8ea1c29a70fb6e11ee65a800dca3f21f3c39c92de60252adf669041fad8","refund":"0cde7b7f76d0156d67112796461444c34722336829667d8af3c3d8e4f1fe9c6b"},"tools":[{"name":"get_order","description":"The get order tool.","input_schema":{"type":"object","properties":{"order":{"type":"string"}},"required":["order"]}},{"name":"pay","description":"The pay tool.","input_schema":{"type":"object","properties":{"amount":{"type":"number"},"meta":{"type":"object"},"order":{"type":["string","null"]},"reason":{"type":"string"}},"required":["amount"]}},{"name":"send","description":"The send tool.","input_schema":{"type":"object","properties":{"copies":{"type":"number","default":1},"region":{"type":["string","null"]},"to":{"type":"string"},"urgent":{"type":"boolean"}}}},{"name":"tool_search","description":"Loads more tools. Search by keywords, or by name with `select:a,b`.\nDeferred: cancel, refund","input_schema":{"type":"object","properties":{"query":{"type":"string"},"limit":{"type":"integer"}},"required":["query"]}}]}');
CREATE TABLE pe_sessions (id TEXT PRIMARY KEY, policy TEXT NOT NULL, owner TEXT NOT NULL,
            request TEXT NOT NULL, seq BIGINT NOT NULL, touched BIGINT NOT NULL);
INSERT INTO "pe_sessions" VALUES('f2b6f68406c059c03e21208f82df61bc','shop','ana','request-1',0,1893456000000000);
CREATE TABLE pe_sources (session TEXT, name TEXT, value TEXT, PRIMARY KEY (session, name, value));
CREATE TABLE pe_state (session TEXT, name TEXT, slot TEXT, entry TEXT NOT NULL, doubt TEXT,
            epoch BIGINT NOT NULL, PRIMARY KEY (session, name, slot));
INSERT INTO "pe_state" VALUES('f2b6f68406c059c03e21208f82df61bc','orders','798640599597df7a8daa32b1132f0785','["A", {"at": {"$": ["timestamp", "2030-01-01T00:00:00+00:00"]}, "order": "A"}]',NULL,0);
CREATE TABLE pe_texts (session TEXT, id TEXT, body TEXT NOT NULL, PRIMARY KEY (session, id));
CREATE TABLE pe_views (session TEXT, view TEXT, form TEXT, offer TEXT NOT NULL, position BIGINT NOT NULL,
            PRIMARY KEY (session, view, form));
INSERT INTO "pe_views" VALUES('f2b6f68406c059c03e21208f82df61bc','','anthropic/append','2729f63786801fe27d1ef90c48fa7e03c64eb0b072e4ce88e1f659fe9b0f3abf',0);
CREATE TABLE pe_warm (session TEXT, view TEXT, tool TEXT, fingerprint TEXT NOT NULL,
            position BIGINT NOT NULL, PRIMARY KEY (session, view, tool));
INSERT INTO "pe_warm" VALUES('f2b6f68406c059c03e21208f82df61bc','','refund','0cde7b7f76d0156d67112796461444c34722336829667d8af3c3d8e4f1fe9c6b',1);
CREATE TABLE pe_words (session TEXT, word TEXT, text_id TEXT, PRIMARY KEY (session, word, text_id));
CREATE TABLE pe_workers (id TEXT PRIMARY KEY, policy TEXT NOT NULL, running BIGINT NOT NULL,
            seen BIGINT NOT NULL, body TEXT NOT NULL);
CREATE INDEX pe_views_offer ON pe_views (offer);
CREATE INDEX pe_keys_open ON pe_keys (policy) WHERE status <> 'done';
CREATE INDEX pe_approvals_topic ON pe_approvals (topic, status);
CREATE INDEX pe_approvals_status ON pe_approvals (policy, status, updated);
CREATE INDEX pe_limits_session ON pe_limits (session) WHERE session IS NOT NULL;
CREATE INDEX pe_approvals_list ON pe_approvals (policy, status, created, id, expires, tool, owner, search);
CREATE INDEX pe_approvals_unindexed ON pe_approvals (policy) WHERE created IS NULL;
CREATE INDEX pe_workers_running ON pe_workers (policy) WHERE running = 1;
CREATE INDEX pe_sessions_erased ON pe_sessions (seq) WHERE owner = ' ';
CREATE INDEX pe_calls_session ON pe_calls (session);
COMMIT;
