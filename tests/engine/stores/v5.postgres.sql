CREATE TABLE public.pe_approvals (
    id text NOT NULL,
    policy text NOT NULL,
    topic text NOT NULL,
    status text NOT NULL,
    expires bigint NOT NULL,
    updated bigint NOT NULL,
    body text NOT NULL,
    created bigint,
    tool text,
    owner text,
    search text
);
CREATE TABLE public.pe_blocks (
    id text NOT NULL,
    policy text,
    tool text,
    owner text,
    created bigint NOT NULL,
    until bigint,
    author text NOT NULL,
    reason text NOT NULL
);
CREATE TABLE public.pe_calls (
    id text NOT NULL,
    policy text NOT NULL,
    session text NOT NULL,
    ticket text,
    status text NOT NULL,
    until bigint NOT NULL,
    updated bigint NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.pe_keys (
    id text NOT NULL,
    policy text NOT NULL,
    status text NOT NULL,
    owner text NOT NULL,
    until bigint NOT NULL,
    updated bigint NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.pe_labels (
    session text NOT NULL,
    name text NOT NULL
);
CREATE TABLE public.pe_limits (
    bucket text NOT NULL,
    at bigint NOT NULL,
    seq bigint NOT NULL,
    policy text NOT NULL,
    owner text NOT NULL,
    amount text NOT NULL,
    total text NOT NULL,
    expires bigint,
    session text
);
CREATE TABLE public.pe_locks (
    id text NOT NULL,
    owner text NOT NULL,
    lease bigint NOT NULL
);
CREATE TABLE public.pe_meta (
    name text NOT NULL,
    value bigint NOT NULL
);
CREATE TABLE public.pe_offers (
    id text NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.pe_sessions (
    id text NOT NULL,
    policy text NOT NULL,
    owner text NOT NULL,
    request text NOT NULL,
    seq bigint NOT NULL,
    touched bigint NOT NULL
);
CREATE TABLE public.pe_sources (
    session text NOT NULL,
    name text NOT NULL,
    value text NOT NULL
);
CREATE TABLE public.pe_state (
    session text NOT NULL,
    name text NOT NULL,
    slot text NOT NULL,
    entry text NOT NULL,
    doubt text,
    epoch bigint NOT NULL
);
CREATE TABLE public.pe_texts (
    session text NOT NULL,
    id text NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.pe_views (
    session text NOT NULL,
    view text NOT NULL,
    form text NOT NULL,
    offer text NOT NULL,
    "position" bigint NOT NULL
);
CREATE TABLE public.pe_warm (
    session text NOT NULL,
    view text NOT NULL,
    tool text NOT NULL,
    fingerprint text NOT NULL,
    "position" bigint NOT NULL
);
CREATE TABLE public.pe_words (
    session text NOT NULL,
    word text NOT NULL,
    text_id text NOT NULL
);
CREATE TABLE public.pe_workers (
    id text NOT NULL,
    policy text NOT NULL,
    running bigint NOT NULL,
    seen bigint NOT NULL,
    body text NOT NULL
);
INSERT INTO public.pe_approvals VALUES ('efb2bf6cf495e629aab2069d', 'shop', 'a6cdb381094c24179af2cf1b99e1c41acfaa1aaf', 'pending', 1893456900000000, 1893456000000000, '{"created": 1893456000000000, "session": "chat", "user": "ana", "request": "request-1", "tool": "pay", "call": "ea9b716cb2ca7eeba6857f6a", "scopes": [], "seq": null, "args": {"amount": 3}, "ignored": [], "restriction": [], "server": "", "definition": {"name": "pay", "description": "The pay tool.", "inputSchema": {"type": "object", "properties": {"amount": {"type": "number"}, "order": {"type": ["string", "null"]}, "reason": {"type": "string"}, "meta": {"type": "object"}}, "required": ["amount"]}}, "binding": "85551bf39abbde15040972ec42ff0211ba3931ea0298012c6be2f402539c2861", "rules": ["approve.all"], "message": "pay needs approval.", "answers": [], "notes": {}, "rejected_in": null, "used_by": null, "key": null, "digest": null}', NULL, NULL, NULL, NULL);
INSERT INTO public.pe_approvals VALUES ('5f92f31fc66ba7ee888cc371', 'shop', '386b5805ec1bbe501482fa4ad74e232b3e440bbb', 'approved', 1893456900000000, 1893456000000000, '{"created": 1893456000000000, "session": "chat", "user": "ana", "request": "request-1", "tool": "pay", "call": "28dd54c7291ee7b4e7c58705", "scopes": [], "seq": null, "args": {"amount": 1}, "ignored": [], "restriction": [], "server": "", "definition": {"name": "pay", "description": "The pay tool.", "inputSchema": {"type": "object", "properties": {"amount": {"type": "number"}, "order": {"type": ["string", "null"]}, "reason": {"type": "string"}, "meta": {"type": "object"}}, "required": ["amount"]}}, "binding": "867b96a5c910bcc8bf66a24d1a349f331ff36cb9e3646133731ba5783b7cba00", "rules": ["approve.all"], "message": "pay needs approval.", "answers": [{"approved": true, "by": "ben", "groups": [], "comment": "", "rules": ["approve.all"]}], "notes": {}, "rejected_in": null, "used_by": null, "key": null, "digest": null}', NULL, NULL, NULL, NULL);
INSERT INTO public.pe_approvals VALUES ('96d6050bf7c890afed92f133', 'shop', '5880c4b0644110a75080f8e88470456040ffbb53', 'rejected', 1893456900000000, 1893456000000000, '{"created": 1893456000000000, "session": "chat", "user": "ana", "request": "request-1", "tool": "pay", "call": "eafe97bf66c3222c2a30e2b3", "scopes": [], "seq": null, "args": {"amount": 2}, "ignored": [], "restriction": [], "server": "", "definition": {"name": "pay", "description": "The pay tool.", "inputSchema": {"type": "object", "properties": {"amount": {"type": "number"}, "order": {"type": ["string", "null"]}, "reason": {"type": "string"}, "meta": {"type": "object"}}, "required": ["amount"]}}, "binding": "bf7fed9b97cf080f99b7475e96323d05e0cd04a1b551c3d3ac1a5ee228ae57a8", "rules": ["approve.all"], "message": "pay needs approval.", "answers": [{"approved": false, "by": "ben", "groups": [], "comment": "No.", "rules": ["approve.all"]}], "notes": {}, "rejected_in": "request-1", "used_by": null, "key": null, "digest": null}', NULL, NULL, NULL, NULL);
INSERT INTO public.pe_keys VALUES ('abd19989e9ffd4efee12a23b66f875fde5153e56', 'shop', 'done', '8c6d0ebe04c7341321ae242e', 1893542400000000, 1893456000000000, '{"user": "ana", "digest": "99801f39f20a58c8dc0306b53a63e19d974d1f73738d6af8bd4a91e06d9c4a56", "result": "refunded"}');
INSERT INTO public.pe_keys VALUES ('24d06f8a49cd5f014d6912e287e7ab87e6ec63ed', 'shop', 'unknown', '82c1cf95f06163c814cf84f7', 0, 1893456000000000, '{"user": "ana", "digest": "0e12cc47ef44fc7a47455597e83a07b2b16e685e7c14c1f008df1da0c70c0476", "session": "chat", "request": "request-1", "tool": "refund", "call": "82c1cf95f06163c814cf84f7", "rule": "idempotency.once", "args": {"order": "B", "amount": 30}, "ttl": 86400000000, "injected": "d3ec2801-a8ca-40df-bef4-a726a2d53372", "reserved": [["e2f03ab9438b4b3ab1f2842d52bed0ceb34d818c", 1893456000000000, 2, "82c1cf95f06163c814cf84f7"]]}');
INSERT INTO public.pe_limits VALUES ('e2f03ab9438b4b3ab1f2842d52bed0ceb34d818c', 1893456000000000, 1, 'shop', '8c6d0ebe04c7341321ae242e', '60500000', '60500000', 1893542400000000, NULL);
INSERT INTO public.pe_limits VALUES ('e2f03ab9438b4b3ab1f2842d52bed0ceb34d818c', 1893456000000000, 2, 'shop', '82c1cf95f06163c814cf84f7', '30000000', '90500000', 1893542400000000, NULL);
INSERT INTO public.pe_meta VALUES ('version', 1);
INSERT INTO public.pe_meta VALUES ('migrations', 5);
INSERT INTO public.pe_meta VALUES ('swept shop', 1893456000000000);
INSERT INTO public.pe_offers VALUES ('2729f63786801fe27d1ef90c48fa7e03c64eb0b072e4ce88e1f659fe9b0f3abf', '{"format":"anthropic","deferral":"append","loaded":{"get_order":"5091b8ea1c29a70fb6e11ee65a800dca3f21f3c39c92de60252adf669041fad8","pay":"fc50b4077d58592a480f2fa35b3721213e94193fc0870fae41fff6ee57100508","send":"6a1590a519c8856facffb7d89988da1921d502dafe0d55ebc80764dd0f6bced4"},"deferred":{"cancel":"5091b8ea1c29a70fb6e11ee65a800dca3f21f3c39c92de60252adf669041fad8","refund":"0cde7b7f76d0156d67112796461444c34722336829667d8af3c3d8e4f1fe9c6b"},"tools":[{"name":"get_order","description":"The get order tool.","input_schema":{"type":"object","properties":{"order":{"type":"string"}},"required":["order"]}},{"name":"pay","description":"The pay tool.","input_schema":{"type":"object","properties":{"amount":{"type":"number"},"meta":{"type":"object"},"order":{"type":["string","null"]},"reason":{"type":"string"}},"required":["amount"]}},{"name":"send","description":"The send tool.","input_schema":{"type":"object","properties":{"copies":{"type":"number","default":1},"region":{"type":["string","null"]},"to":{"type":"string"},"urgent":{"type":"boolean"}}}},{"name":"tool_search","description":"Loads more tools. Search by keywords, or by name with `select:a,b`.\nDeferred: cancel, refund","input_schema":{"type":"object","properties":{"query":{"type":"string"},"limit":{"type":"integer"}},"required":["query"]}}]}');
INSERT INTO public.pe_sessions VALUES ('f2b6f68406c059c03e21208f82df61bc', 'shop', 'ana', 'request-1', 0, 1893456000000000);
INSERT INTO public.pe_state VALUES ('f2b6f68406c059c03e21208f82df61bc', 'orders', '798640599597df7a8daa32b1132f0785', '["A", {"at": {"$": ["timestamp", "2030-01-01T00:00:00+00:00"]}, "order": "A"}]', NULL, 0);
INSERT INTO public.pe_views VALUES ('f2b6f68406c059c03e21208f82df61bc', '', 'anthropic/append', '2729f63786801fe27d1ef90c48fa7e03c64eb0b072e4ce88e1f659fe9b0f3abf', 0);
INSERT INTO public.pe_warm VALUES ('f2b6f68406c059c03e21208f82df61bc', '', 'refund', '0cde7b7f76d0156d67112796461444c34722336829667d8af3c3d8e4f1fe9c6b', 1);
ALTER TABLE ONLY public.pe_approvals
    ADD CONSTRAINT pe_approvals_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.pe_blocks
    ADD CONSTRAINT pe_blocks_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.pe_calls
    ADD CONSTRAINT pe_calls_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.pe_calls
    ADD CONSTRAINT pe_calls_ticket_key UNIQUE (ticket);
ALTER TABLE ONLY public.pe_keys
    ADD CONSTRAINT pe_keys_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.pe_labels
    ADD CONSTRAINT pe_labels_pkey PRIMARY KEY (session, name);
ALTER TABLE ONLY public.pe_limits
    ADD CONSTRAINT pe_limits_pkey PRIMARY KEY (bucket, at, seq);
ALTER TABLE ONLY public.pe_locks
    ADD CONSTRAINT pe_locks_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.pe_meta
    ADD CONSTRAINT pe_meta_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.pe_offers
    ADD CONSTRAINT pe_offers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.pe_sessions
    ADD CONSTRAINT pe_sessions_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.pe_sources
    ADD CONSTRAINT pe_sources_pkey PRIMARY KEY (session, name, value);
ALTER TABLE ONLY public.pe_state
    ADD CONSTRAINT pe_state_pkey PRIMARY KEY (session, name, slot);
ALTER TABLE ONLY public.pe_texts
    ADD CONSTRAINT pe_texts_pkey PRIMARY KEY (session, id);
ALTER TABLE ONLY public.pe_views
    ADD CONSTRAINT pe_views_pkey PRIMARY KEY (session, view, form);
ALTER TABLE ONLY public.pe_warm
    ADD CONSTRAINT pe_warm_pkey PRIMARY KEY (session, view, tool);
ALTER TABLE ONLY public.pe_words
    ADD CONSTRAINT pe_words_pkey PRIMARY KEY (session, word, text_id);
ALTER TABLE ONLY public.pe_workers
    ADD CONSTRAINT pe_workers_pkey PRIMARY KEY (id);
CREATE INDEX pe_approvals_list ON public.pe_approvals USING btree (policy, status, created, id, expires, tool, owner, search);
CREATE INDEX pe_approvals_status ON public.pe_approvals USING btree (policy, status, updated);
CREATE INDEX pe_approvals_topic ON public.pe_approvals USING btree (topic, status);
CREATE INDEX pe_approvals_unindexed ON public.pe_approvals USING btree (policy) WHERE (created IS NULL);
CREATE INDEX pe_calls_session ON public.pe_calls USING btree (session);
CREATE INDEX pe_keys_open ON public.pe_keys USING btree (policy) WHERE (status <> 'done'::text);
CREATE INDEX pe_limits_session ON public.pe_limits USING btree (session) WHERE (session IS NOT NULL);
CREATE INDEX pe_sessions_erased ON public.pe_sessions USING btree (seq) WHERE (owner = ' '::text);
CREATE INDEX pe_views_offer ON public.pe_views USING btree (offer);
CREATE INDEX pe_workers_running ON public.pe_workers USING btree (policy) WHERE (running = 1);
