-- Times are microseconds since the Unix epoch. Coded columns take their numbers from src/model.
-- There are no foreign keys: all of a tenant's writes hold its row in `sequences`.

CREATE TABLE gateway (
    version BIGINT NOT NULL, -- counts changes of configuration
    fence BIGINT NOT NULL, -- counts leases
    signing_key BYTEA NOT NULL -- encrypted; failing to open it reveals a wrong secret key
);

CREATE TABLE tenants (
    id BIGINT PRIMARY KEY,
    slug TEXT UNIQUE, -- null once deleted
    created_at BIGINT NOT NULL,
    settings TEXT NOT NULL,
    catalogue_version BIGINT NOT NULL,
    lapsed TEXT NOT NULL,
    catalogue TEXT NOT NULL
);

-- The tenant's lock, apart from `tenants` because every commit rewrites it.
CREATE TABLE sequences (
    tenant_id BIGINT PRIMARY KEY,
    version BIGINT NOT NULL,
    position BIGINT NOT NULL
) WITH (fillfactor = 20);

CREATE TABLE keys (
    hash BYTEA PRIMARY KEY,
    id UUID NOT NULL,
    tenant_id BIGINT NOT NULL,
    scopes TEXT NOT NULL,
    consumer TEXT,
    description TEXT,
    expires_at BIGINT
);
CREATE INDEX keys_of_tenant ON keys (tenant_id, id);

CREATE TABLE plugins (
    tenant_id BIGINT NOT NULL,
    name TEXT NOT NULL,
    version BIGINT NOT NULL,
    digest BYTEA NOT NULL,
    world BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    component BYTEA NOT NULL,
    PRIMARY KEY (tenant_id, name, version)
);

CREATE TABLE endpoints (
    id UUID PRIMARY KEY,
    tenant_id BIGINT NOT NULL,
    shard BIGINT NOT NULL,
    version BIGINT NOT NULL,
    deleted BIGINT NOT NULL,
    health TEXT NOT NULL,
    record BYTEA NOT NULL -- encrypted
);
CREATE INDEX endpoints_changed ON endpoints (tenant_id, version);

CREATE TABLE sources (
    id UUID PRIMARY KEY,
    tenant_id BIGINT NOT NULL,
    version BIGINT NOT NULL,
    refusals BIGINT NOT NULL DEFAULT 0,
    last_refusal TEXT,
    last_refused_at BIGINT,
    record BYTEA -- encrypted; null once deleted
);
CREATE INDEX sources_changed ON sources (tenant_id, version);

CREATE TABLE messages (
    id UUID NOT NULL,
    tenant_id BIGINT NOT NULL,
    version BIGINT NOT NULL,
    lifecycle BIGINT NOT NULL,
    chain_id BIGINT,
    block_number BIGINT,
    block_hash TEXT COLLATE "C",
    type TEXT COLLATE "C" NOT NULL,
    dedup TEXT COLLATE "C",
    correlation BYTEA, -- a hash that covers the tenant
    details TEXT NOT NULL,
    payload BYTEA NOT NULL,
    PRIMARY KEY (tenant_id, id)
) WITH (toast_tuple_target = 8160);
CREATE UNIQUE INDEX messages_dedup ON messages (dedup, tenant_id) WHERE dedup IS NOT NULL;
CREATE INDEX messages_correlated ON messages (correlation, id) WHERE correlation IS NOT NULL;
CREATE INDEX messages_in_block ON messages (block_hash, tenant_id, chain_id, id) WHERE block_hash IS NOT NULL;
CREATE INDEX messages_on_chain ON messages (chain_id, tenant_id, block_number, id) WHERE chain_id IS NOT NULL;

-- Each shaped, transformed or raw form of a message that differs from its payload.
CREATE TABLE bodies (
    message_id UUID NOT NULL,
    slot BIGINT NOT NULL,
    content BYTEA NOT NULL,
    PRIMARY KEY (message_id, slot)
) WITH (toast_tuple_target = 8160);

CREATE TABLE events (
    id UUID PRIMARY KEY,
    tenant_id BIGINT NOT NULL,
    endpoint_id UUID NOT NULL,
    message_id UUID NOT NULL,
    kind BIGINT NOT NULL,
    lane BIGINT NOT NULL,
    size BIGINT NOT NULL,
    version BIGINT NOT NULL,
    supersedes UUID,
    replay_of UUID,
    expires_at BIGINT,
    revision BIGINT NOT NULL,
    state BIGINT NOT NULL,
    asked BIGINT NOT NULL,
    position BIGINT NOT NULL,
    window_start BIGINT NOT NULL,
    hold_chain BIGINT,
    hold_block BIGINT,
    claim BIGINT,
    attempts BIGINT NOT NULL,
    tries BIGINT NOT NULL,
    last_attempt UUID,
    due_at BIGINT,
    finished_at BIGINT,
    replaced_by UUID,
    marks BIGINT NOT NULL,
    shape BYTEA
);
CREATE INDEX events_of_message ON events (message_id);
CREATE INDEX events_in_line ON events (endpoint_id, state, position);
CREATE INDEX events_in_lane ON events (lane, endpoint_id, position) WHERE lane <> 0 AND state = 1;
CREATE INDEX events_backing_off ON events (endpoint_id, state, position) WHERE due_at IS NOT NULL;
CREATE INDEX events_asked ON events (endpoint_id, id) WHERE asked <> 0;
CREATE INDEX events_testing ON events (endpoint_id, id) WHERE kind = 2;
CREATE INDEX events_held ON events (tenant_id, hold_chain, hold_block) WHERE hold_block IS NOT NULL;
CREATE INDEX events_expiring ON events (expires_at) WHERE expires_at IS NOT NULL AND state IN (1, 2);

CREATE TABLE attempts (
    event_id UUID NOT NULL,
    id UUID NOT NULL,
    endpoint_id UUID NOT NULL,
    number BIGINT NOT NULL,
    result BIGINT, -- null until the request has ended
    status BIGINT,
    error_code TEXT,
    content_hash BYTEA,
    consent BIGINT,
    completed_at BIGINT,
    snippet_expires_at BIGINT,
    confirmation BIGINT NOT NULL,
    receipt_due_at BIGINT,
    snippet TEXT,
    PRIMARY KEY (event_id, id)
);
CREATE INDEX attempts_of_endpoint ON attempts (endpoint_id, id);
CREATE INDEX attempts_failed ON attempts (endpoint_id, result, id) WHERE result <> 0;
CREATE INDEX attempts_with_snippet ON attempts (snippet_expires_at) WHERE snippet IS NOT NULL;
CREATE INDEX attempts_unconfirmed ON attempts (receipt_due_at) WHERE confirmation = 1;

CREATE TABLE receipts (
    event_id UUID NOT NULL,
    attempt_id UUID NOT NULL,
    id UUID NOT NULL,
    tenant_id BIGINT NOT NULL,
    endpoint_id UUID NOT NULL,
    consumer TEXT,
    content_hash BYTEA NOT NULL,
    signature TEXT NOT NULL,
    verified_at BIGINT NOT NULL,
    PRIMARY KEY (event_id, attempt_id)
);
CREATE INDEX receipts_of_tenant ON receipts (tenant_id, id);
CREATE INDEX receipts_of_consumer ON receipts (consumer, tenant_id, id) WHERE consumer IS NOT NULL;

CREATE TABLE heads (
    tenant_id BIGINT NOT NULL,
    chain_id BIGINT NOT NULL,
    block_number BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, chain_id)
);

-- Only blocks that a reorganisation has named.
CREATE TABLE blocks (
    hash TEXT COLLATE "C" NOT NULL,
    tenant_id BIGINT NOT NULL,
    chain_id BIGINT NOT NULL,
    removed BIGINT NOT NULL,
    restorations BIGINT NOT NULL,
    PRIMARY KEY (hash, tenant_id, chain_id)
);

-- Alerts that are yet to be published.
CREATE TABLE alerts (
    endpoint_id UUID NOT NULL,
    type TEXT NOT NULL,
    due_at BIGINT NOT NULL,
    tenant_id BIGINT NOT NULL,
    event_id UUID,
    error_code TEXT,
    count BIGINT NOT NULL,
    PRIMARY KEY (endpoint_id, type, due_at)
);
CREATE INDEX alerts_due ON alerts (due_at);

-- Work that is done in many commits, with how far it has come.
CREATE TABLE jobs (
    id UUID PRIMARY KEY,
    tenant_id BIGINT NOT NULL,
    work TEXT NOT NULL
);

-- The last minute's Replays and recoveries. The tenant's own keys have the consumer ''.
CREATE TABLE replay_starts (
    tenant_id BIGINT NOT NULL,
    consumer TEXT NOT NULL,
    started_at BIGINT NOT NULL
);
CREATE INDEX replay_starts_of_tenant ON replay_starts (tenant_id);

CREATE TABLE answers (
    key BYTEA PRIMARY KEY, -- a hash of the Idempotency-Key and its scope
    request BYTEA NOT NULL,
    expires_at BIGINT NOT NULL,
    answer BYTEA NOT NULL -- encrypted
);
CREATE INDEX answers_expiring ON answers (expires_at);

CREATE TABLE nodes (
    id BIGINT PRIMARY KEY,
    expires_at BIGINT NOT NULL
);

CREATE TABLE leases (
    shard BIGINT PRIMARY KEY,
    node BIGINT NOT NULL,
    fence BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);

-- Lines that a commit changed and another node runs.
CREATE TABLE wakeups (
    tenant_id BIGINT NOT NULL,
    position BIGINT NOT NULL,
    lines BYTEA NOT NULL,
    PRIMARY KEY (tenant_id, position)
);

-- The default compression costs more than the writes that it saves.
ALTER TABLE messages ALTER payload SET STORAGE EXTERNAL;
ALTER TABLE bodies ALTER content SET STORAGE EXTERNAL;
