-- Times are microseconds since the Unix epoch. Coded columns take their numbers from src/model.
-- There are no foreign keys: all of a tenant's writes hold its row in `sequences`.

CREATE TABLE gateway (
    version INTEGER NOT NULL, -- counts changes of configuration
    fence INTEGER NOT NULL, -- counts leases
    signing_key BLOB NOT NULL -- encrypted; failing to open it reveals a wrong secret key
);

CREATE TABLE tenants (
    id INTEGER PRIMARY KEY,
    slug TEXT UNIQUE, -- null once deleted
    created_at INTEGER NOT NULL,
    settings TEXT NOT NULL,
    catalogue_version INTEGER NOT NULL,
    lapsed TEXT NOT NULL,
    catalogue TEXT NOT NULL
);

-- The tenant's lock, apart from `tenants` because every commit rewrites it.
CREATE TABLE sequences (
    tenant_id INTEGER PRIMARY KEY,
    version INTEGER NOT NULL,
    position INTEGER NOT NULL
);

CREATE TABLE keys (
    hash BLOB PRIMARY KEY,
    id BLOB NOT NULL,
    tenant_id INTEGER NOT NULL,
    scopes TEXT NOT NULL,
    consumer TEXT,
    description TEXT,
    expires_at INTEGER
);
CREATE INDEX keys_of_tenant ON keys (tenant_id, id);

CREATE TABLE plugins (
    tenant_id INTEGER NOT NULL,
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    digest BLOB NOT NULL,
    world INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    component BLOB NOT NULL,
    PRIMARY KEY (tenant_id, name, version)
);

CREATE TABLE endpoints (
    id BLOB PRIMARY KEY,
    tenant_id INTEGER NOT NULL,
    shard INTEGER NOT NULL,
    version INTEGER NOT NULL,
    deleted INTEGER NOT NULL,
    health TEXT NOT NULL,
    record BLOB NOT NULL -- encrypted
);
CREATE INDEX endpoints_changed ON endpoints (tenant_id, version);

CREATE TABLE sources (
    id BLOB PRIMARY KEY,
    tenant_id INTEGER NOT NULL,
    version INTEGER NOT NULL,
    refusals INTEGER NOT NULL DEFAULT 0,
    last_refusal TEXT,
    last_refused_at INTEGER,
    record BLOB -- encrypted; null once deleted
);
CREATE INDEX sources_changed ON sources (tenant_id, version);

CREATE TABLE messages (
    id BLOB NOT NULL,
    tenant_id INTEGER NOT NULL,
    version INTEGER NOT NULL,
    lifecycle INTEGER NOT NULL,
    chain_id INTEGER,
    block_number INTEGER,
    block_hash TEXT,
    type TEXT NOT NULL,
    dedup TEXT,
    correlation BLOB, -- a hash that covers the tenant
    details TEXT NOT NULL,
    payload BLOB NOT NULL,
    PRIMARY KEY (tenant_id, id)
);
CREATE UNIQUE INDEX messages_dedup ON messages (dedup, tenant_id) WHERE dedup IS NOT NULL;
CREATE INDEX messages_correlated ON messages (correlation, id) WHERE correlation IS NOT NULL;
CREATE INDEX messages_in_block ON messages (block_hash, tenant_id, chain_id, id) WHERE block_hash IS NOT NULL;
CREATE INDEX messages_on_chain ON messages (chain_id, tenant_id, block_number, id) WHERE chain_id IS NOT NULL;

-- Each shaped, transformed or raw form of a message that differs from its payload.
CREATE TABLE bodies (
    message_id BLOB NOT NULL,
    slot INTEGER NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (message_id, slot)
);

CREATE TABLE events (
    id BLOB PRIMARY KEY,
    tenant_id INTEGER NOT NULL,
    endpoint_id BLOB NOT NULL,
    message_id BLOB NOT NULL,
    kind INTEGER NOT NULL,
    lane INTEGER NOT NULL,
    size INTEGER NOT NULL,
    version INTEGER NOT NULL,
    supersedes BLOB,
    replay_of BLOB,
    expires_at INTEGER,
    revision INTEGER NOT NULL,
    state INTEGER NOT NULL,
    asked INTEGER NOT NULL,
    position INTEGER NOT NULL,
    window_start INTEGER NOT NULL,
    hold_chain INTEGER,
    hold_block INTEGER,
    claim INTEGER,
    attempts INTEGER NOT NULL,
    tries INTEGER NOT NULL,
    last_attempt BLOB,
    due_at INTEGER,
    finished_at INTEGER,
    replaced_by BLOB,
    marks INTEGER NOT NULL,
    shape BLOB
) WITHOUT ROWID;
CREATE INDEX events_of_message ON events (message_id);
CREATE INDEX events_in_line ON events (endpoint_id, state, position);
CREATE INDEX events_in_lane ON events (lane, endpoint_id, position) WHERE lane <> 0 AND state = 1;
CREATE INDEX events_backing_off ON events (endpoint_id, state, position) WHERE due_at IS NOT NULL;
CREATE INDEX events_asked ON events (endpoint_id, id) WHERE asked <> 0;
CREATE INDEX events_testing ON events (endpoint_id, id) WHERE kind = 2;
CREATE INDEX events_held ON events (tenant_id, hold_chain, hold_block) WHERE hold_block IS NOT NULL;
CREATE INDEX events_expiring ON events (expires_at) WHERE expires_at IS NOT NULL AND state IN (1, 2);

CREATE TABLE attempts (
    event_id BLOB NOT NULL,
    id BLOB NOT NULL,
    endpoint_id BLOB NOT NULL,
    number INTEGER NOT NULL,
    result INTEGER, -- null until the request has ended
    status INTEGER,
    error_code TEXT,
    content_hash BLOB,
    consent INTEGER,
    completed_at INTEGER,
    snippet_expires_at INTEGER,
    confirmation INTEGER NOT NULL,
    receipt_due_at INTEGER,
    snippet TEXT,
    PRIMARY KEY (event_id, id)
) WITHOUT ROWID;
CREATE INDEX attempts_of_endpoint ON attempts (endpoint_id, id);
CREATE INDEX attempts_failed ON attempts (endpoint_id, result, id) WHERE result <> 0;
CREATE INDEX attempts_with_snippet ON attempts (snippet_expires_at) WHERE snippet IS NOT NULL;
CREATE INDEX attempts_unconfirmed ON attempts (receipt_due_at) WHERE confirmation = 1;

CREATE TABLE receipts (
    event_id BLOB NOT NULL,
    attempt_id BLOB NOT NULL,
    id BLOB NOT NULL,
    tenant_id INTEGER NOT NULL,
    endpoint_id BLOB NOT NULL,
    consumer TEXT,
    content_hash BLOB NOT NULL,
    signature TEXT NOT NULL,
    verified_at INTEGER NOT NULL,
    PRIMARY KEY (event_id, attempt_id)
) WITHOUT ROWID;
CREATE INDEX receipts_of_tenant ON receipts (tenant_id, id);
CREATE INDEX receipts_of_consumer ON receipts (consumer, tenant_id, id) WHERE consumer IS NOT NULL;

CREATE TABLE heads (
    tenant_id INTEGER NOT NULL,
    chain_id INTEGER NOT NULL,
    block_number INTEGER NOT NULL,
    PRIMARY KEY (tenant_id, chain_id)
);

-- Only blocks that a reorganisation has named.
CREATE TABLE blocks (
    hash TEXT NOT NULL,
    tenant_id INTEGER NOT NULL,
    chain_id INTEGER NOT NULL,
    removed INTEGER NOT NULL,
    restorations INTEGER NOT NULL,
    PRIMARY KEY (hash, tenant_id, chain_id)
);

-- Alerts that are yet to be published.
CREATE TABLE alerts (
    endpoint_id BLOB NOT NULL,
    type TEXT NOT NULL,
    due_at INTEGER NOT NULL,
    tenant_id INTEGER NOT NULL,
    event_id BLOB,
    error_code TEXT,
    count INTEGER NOT NULL,
    PRIMARY KEY (endpoint_id, type, due_at)
);
CREATE INDEX alerts_due ON alerts (due_at);

-- Work that is done in many commits, with how far it has come.
CREATE TABLE jobs (
    id BLOB PRIMARY KEY,
    tenant_id INTEGER NOT NULL,
    work TEXT NOT NULL
);

-- The last minute's Replays and recoveries. The tenant's own keys have the consumer ''.
CREATE TABLE replay_starts (
    tenant_id INTEGER NOT NULL,
    consumer TEXT NOT NULL,
    started_at INTEGER NOT NULL
);
CREATE INDEX replay_starts_of_tenant ON replay_starts (tenant_id);

CREATE TABLE answers (
    key BLOB PRIMARY KEY, -- a hash of the Idempotency-Key and its scope
    request BLOB NOT NULL,
    expires_at INTEGER NOT NULL,
    answer BLOB NOT NULL -- encrypted
);
CREATE INDEX answers_expiring ON answers (expires_at);

CREATE TABLE nodes (
    id INTEGER PRIMARY KEY,
    expires_at INTEGER NOT NULL
);

CREATE TABLE leases (
    shard INTEGER PRIMARY KEY,
    node INTEGER NOT NULL,
    fence INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
);

-- Lines that a commit changed and another node runs.
CREATE TABLE wakeups (
    tenant_id INTEGER NOT NULL,
    position INTEGER NOT NULL,
    lines BLOB NOT NULL,
    PRIMARY KEY (tenant_id, position)
);
