-- The highest version that each plugin name has had, so that a deleted version's number is never reused.
CREATE TABLE plugin_versions (
    tenant_id BIGINT NOT NULL,
    name TEXT NOT NULL,
    last_version BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, name)
);
INSERT INTO plugin_versions SELECT tenant_id, name, max(version) FROM plugins GROUP BY tenant_id, name;
