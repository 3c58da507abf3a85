-- A tenant's lock is a row that is never updated. Its counters get a new key with each update, so that the current row is
-- first in the index even while a long transaction keeps every old one.
-- This comes first: without `sequences`, a node of format 1 can write nothing.
ALTER TABLE sequences RENAME TO format_1_sequences;
CREATE TABLE tenant_locks (
    tenant_id INTEGER PRIMARY KEY
);
CREATE TABLE tenant_counters (
    tenant_id INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    version INTEGER NOT NULL,
    position INTEGER NOT NULL,
    PRIMARY KEY (tenant_id, revision)
) WITHOUT ROWID;
CREATE INDEX tenant_counters_changed ON tenant_counters (position);
INSERT INTO tenant_locks SELECT tenant_id FROM format_1_sequences;
INSERT INTO tenant_counters SELECT tenant_id, 0, version, position FROM format_1_sequences;
DROP TABLE format_1_sequences;

-- `data_key` is encrypted, and is created when the server starts. The tenant's messages up to `last_clear_message` may
-- still be in the clear; null means none.
ALTER TABLE tenants ADD COLUMN data_key BLOB;
ALTER TABLE tenants ADD COLUMN last_clear_message BLOB;

-- The content of format 1 stays in the `clear_` columns until it is encrypted in the background, so that no table is
-- rewritten here. `size` is the length before compression, and null while the content is in the clear.
ALTER TABLE messages RENAME COLUMN details TO clear_details;
ALTER TABLE messages RENAME COLUMN payload TO clear_payload;
ALTER TABLE messages ADD COLUMN size INTEGER;
ALTER TABLE messages ADD COLUMN details BLOB;
ALTER TABLE messages ADD COLUMN payload BLOB;
ALTER TABLE bodies RENAME COLUMN content TO clear_content;
ALTER TABLE bodies ADD COLUMN size INTEGER;
ALTER TABLE bodies ADD COLUMN content BLOB;
ALTER TABLE attempts RENAME COLUMN snippet TO clear_snippet;
ALTER TABLE attempts ADD COLUMN snippet BLOB;
ALTER TABLE sources RENAME COLUMN last_refusal TO clear_refusal;
ALTER TABLE sources ADD COLUMN last_refusal BLOB;
CREATE INDEX attempts_with_encrypted_snippet ON attempts (snippet_expires_at) WHERE snippet IS NOT NULL;

-- An attempt went to the URL of its endpoint's highest `version` up to `endpoint_version`. `url` is encrypted.
CREATE TABLE endpoint_urls (
    endpoint_id BLOB NOT NULL,
    version INTEGER NOT NULL,
    tenant_id INTEGER NOT NULL,
    url BLOB NOT NULL,
    PRIMARY KEY (endpoint_id, version)
) WITHOUT ROWID;
ALTER TABLE attempts ADD COLUMN endpoint_version INTEGER;

-- The highest version that each plugin name has had, so that a deleted version's number is never reused.
CREATE TABLE plugin_versions (
    tenant_id INTEGER NOT NULL,
    name TEXT NOT NULL,
    last_version INTEGER NOT NULL,
    PRIMARY KEY (tenant_id, name)
);
INSERT INTO plugin_versions SELECT tenant_id, name, max(version) FROM plugins GROUP BY tenant_id, name;

-- The console and portal sessions that have not been signed out. The id is useless without its encrypted cookie.
CREATE TABLE sessions (
    id BLOB PRIMARY KEY,
    expires_at INTEGER NOT NULL
);
CREATE INDEX sessions_expiring ON sessions (expires_at);

-- The audit log. An id contains its time. `key_id` is a key's id or 'admin', and `changes` is encrypted JSON.
CREATE TABLE audit_events (
    id BLOB PRIMARY KEY,
    tenant_id INTEGER NOT NULL,
    key_id TEXT NOT NULL,
    action TEXT NOT NULL,
    resource_id TEXT NOT NULL,
    is_admin_only INTEGER NOT NULL,
    changes BLOB NOT NULL
);
CREATE INDEX audit_events_of_tenant ON audit_events (tenant_id, id);
CREATE INDEX audit_events_of_resource ON audit_events (resource_id, tenant_id, id);
CREATE INDEX audit_events_of_key ON audit_events (key_id, tenant_id, id);
CREATE INDEX audit_events_of_action ON audit_events (action, tenant_id, id);

-- With `renewed_at`, a lease keeps its length when the database's clock steps. `steady_time` is the node's own time
-- at that renewal, which the other nodes adopt.
DELETE FROM nodes;
ALTER TABLE nodes ADD COLUMN renewed_at INTEGER NOT NULL DEFAULT 0;
ALTER TABLE nodes ADD COLUMN steady_time INTEGER NOT NULL DEFAULT 0;
ALTER TABLE leases ADD COLUMN renewed_at INTEGER NOT NULL DEFAULT 0;
UPDATE leases SET renewed_at = expires_at - 10000000;

-- An event's size also covers its stored bodies, such as a transform's output. Only large ones matter.
UPDATE events SET size = large.byte_count
FROM (SELECT message_id, max(length(clear_content)) AS byte_count FROM bodies
    WHERE length(clear_content) > 131072 GROUP BY message_id) large
WHERE events.message_id = large.message_id AND events.size < large.byte_count;

-- How far each tenant's messages are indexed, under the subject paths that it has had since `config_version`.
CREATE TABLE subject_indexes (
    tenant_id INTEGER PRIMARY KEY,
    config_version INTEGER NOT NULL,
    last_message_id BLOB NOT NULL
);

-- `subject_hash` is keyed with the tenant's data key, so tenants share no value.
CREATE TABLE message_subjects (
    subject_hash BLOB NOT NULL,
    message_id BLOB NOT NULL,
    PRIMARY KEY (subject_hash, message_id)
) WITHOUT ROWID;
CREATE INDEX message_subjects_of_message ON message_subjects (message_id);

-- Erasures by subject. `last_message_id` is the last message that one has examined.
CREATE TABLE erasures (
    tenant_id INTEGER NOT NULL,
    id BLOB NOT NULL,
    scope INTEGER NOT NULL,
    subject_hash BLOB, -- null once finished
    last_message_id BLOB NOT NULL,
    messages_erased INTEGER NOT NULL,
    payloads_erased INTEGER NOT NULL,
    messages_unreadable INTEGER NOT NULL,
    finished_at INTEGER,
    PRIMARY KEY (tenant_id, id)
);
CREATE INDEX erasures_running ON erasures (tenant_id, id) WHERE finished_at IS NULL;

-- Exact statistics: see src/model/statistics. A commit appends a delta, which is later folded into the other two tables.
CREATE TABLE statistics_deltas (
    tenant_id INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (tenant_id, sequence)
) WITHOUT ROWID;

-- `scope` is an endpoint's id, a hash of a consumer, or 0 for the tenant.
CREATE TABLE statistics_scopes (
    tenant_id INTEGER NOT NULL,
    scope BLOB NOT NULL,
    kind INTEGER NOT NULL,
    consumer BLOB,
    folded_through INTEGER NOT NULL,
    backlog INTEGER NOT NULL,
    dead_letters INTEGER NOT NULL,
    attempts BLOB NOT NULL,
    PRIMARY KEY (tenant_id, scope)
) WITHOUT ROWID;
CREATE INDEX statistics_queues_of_tenant ON statistics_scopes (tenant_id, (backlog + dead_letters), scope)
    WHERE kind = 1 AND backlog + dead_letters > 0;
CREATE INDEX statistics_queues_of_consumer ON statistics_scopes (consumer, (backlog + dead_letters), scope)
    WHERE kind = 1 AND backlog + dead_letters > 0 AND consumer IS NOT NULL;

CREATE TABLE statistics_pages (
    tenant_id INTEGER NOT NULL,
    scope BLOB NOT NULL,
    resolution INTEGER NOT NULL,
    first_second INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    attempts BLOB NOT NULL,
    PRIMARY KEY (tenant_id, scope, resolution, first_second)
);
CREATE INDEX statistics_pages_expiring ON statistics_pages (expires_at);

-- The tenants whose format 1 events and attempts a node must count before it serves.
CREATE TABLE statistics_backfills (tenant_id INTEGER PRIMARY KEY);
INSERT INTO statistics_backfills SELECT id FROM tenants WHERE slug IS NOT NULL;

CREATE INDEX endpoints_failing ON endpoints (tenant_id)
    WHERE health <> '{}' AND health NOT LIKE '{"failures":0,"open":null%';

-- The search index, which src/maintenance/search_indexer builds. A key is the time in an id, or an event's position.
-- `indexed_through` is the key of the last message that is in a segment.
CREATE TABLE search_indexes (
    tenant_id INTEGER PRIMARY KEY,
    revision INTEGER NOT NULL,
    indexed_through INTEGER NOT NULL
);

CREATE TABLE search_segments (
    tenant_id INTEGER NOT NULL,
    first_key INTEGER NOT NULL,
    last_key INTEGER NOT NULL,
    PRIMARY KEY (tenant_id, last_key)
) WITHOUT ROWID;

-- `segment` is the segment's `last_key`. src/model/search has the formats of `bucket` and `lists`.
CREATE TABLE search_postings (
    tenant_id INTEGER NOT NULL,
    bucket INTEGER NOT NULL,
    segment INTEGER NOT NULL,
    first_key INTEGER NOT NULL,
    last_key INTEGER NOT NULL,
    lists BLOB NOT NULL,
    PRIMARY KEY (segment, tenant_id, bucket)
);
CREATE INDEX search_postings_of_bucket ON search_postings (bucket, tenant_id, last_key, segment, first_key);

-- The types that occur in segments, for patterns, and their versions, for finding a `sourceId`.
CREATE TABLE search_types (
    tenant_id INTEGER NOT NULL,
    type TEXT NOT NULL,
    version INTEGER NOT NULL,
    last_key INTEGER NOT NULL,
    PRIMARY KEY (tenant_id, type, version)
) WITHOUT ROWID;

-- The messages whose events one commit changed, until the indexer has read them again. `id` is random.
CREATE TABLE search_changes (
    tenant_id INTEGER NOT NULL,
    id INTEGER NOT NULL,
    message_count INTEGER NOT NULL,
    message_keys BLOB NOT NULL,
    PRIMARY KEY (tenant_id, id)
) WITHOUT ROWID;

CREATE INDEX events_stopping ON events (endpoint_id, state, position) WHERE asked = 2;
CREATE INDEX receipts_of_endpoint ON receipts (endpoint_id, id);
CREATE INDEX keys_of_consumer ON keys (consumer, tenant_id, id) WHERE consumer IS NOT NULL;
