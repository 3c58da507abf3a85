//! The attempts that scopes have moved out of their buffers.

use super::scopes::read_scope;
use crate::{
    model::{
        id::TenantId,
        statistics::{AttemptCounts, Page, Resolution, Scope, ScopeId},
        time::Time,
    },
    store::{
        ReadConnection, TenantItem, WriteTransaction,
        codec::Row,
        error::Result,
        sql::{row, sql},
    },
};

impl ReadConnection {
    /// The scope, whose `attempts` include all from `since_second` on. It is one statement, since a
    /// fold moves attempts from one table to the other.
    pub async fn get_scope_with_pages(
        &mut self,
        tenant: TenantId,
        id: ScopeId,
        resolution: Resolution,
        since_second: i64,
    ) -> Result<Option<Scope>> {
        let text = "SELECT s.*, p.attempts AS page_attempts FROM statistics_scopes s \
            LEFT JOIN statistics_pages p ON p.tenant_id = s.tenant_id AND p.scope = s.scope \
            AND p.resolution = ? AND p.first_second >= ? WHERE s.tenant_id = ? AND s.scope = ?";
        let first_second = resolution.get_page_start(since_second);
        let query = sql!(text, resolution as i64, first_second, tenant, id.0);
        let rows = self.connection.fetch_rows(query).await?;
        let Some(mut scope) = rows.first().map(read_scope).transpose()? else {
            return Ok(None);
        };
        for row in &rows {
            scope.attempts.add_counts(&row.get_column("page_attempts")?);
        }
        Ok(Some(scope))
    }

    /// Adds to each of `pages` the attempts that are stored for it.
    pub async fn add_stored_attempts(
        &mut self,
        tenant: TenantId,
        pages: &mut [Page],
    ) -> Result<()> {
        let text = "WITH r (page_index, scope, resolution, first_second) AS ({rows}) \
            SELECT r.page_index AS page_index, (SELECT attempts FROM statistics_pages p \
            WHERE p.tenant_id = ? AND p.scope = r.scope AND p.resolution = r.resolution \
            AND p.first_second = r.first_second) AS attempts FROM r";
        let keys = pages.iter().enumerate().map(|(index, page)| {
            let resolution = page.resolution as i64;
            row![index, page.scope.0, resolution, page.first_second]
        });
        let read_row = |row: &Row| Ok((row.get_column("page_index")?, row.get_column("attempts")?));
        let stored: Vec<(usize, AttemptCounts)> = self
            .fetch_all(sql!(text, tenant).bind_rows(keys), read_row)
            .await?;
        for (index, attempts) in stored {
            pages[index].attempts.add_counts(&attempts);
        }
        Ok(())
    }
}

impl WriteTransaction {
    pub async fn save_pages(&mut self, pages: &[TenantItem<Page>]) -> Result<()> {
        let statement = sql!(
            "INSERT INTO statistics_pages (tenant_id, scope, resolution, first_second, expires_at, \
             attempts) {rows} ON CONFLICT (tenant_id, scope, resolution, first_second) \
             DO UPDATE SET attempts = excluded.attempts"
        );
        let rows = pages.iter().map(|TenantItem { tenant, item }| {
            row![
                *tenant,
                item.scope.0,
                item.resolution as i64,
                item.first_second,
                item.get_expiry(),
                item.attempts
            ]
        });
        self.execute_statement(statement.bind_rows(rows)).await
    }

    /// Deletes up to `limit` of the pages that expire from `since` to `now`, the earliest first.
    /// Returns the last expiry among them, or `None` if there were none.
    pub async fn delete_expired_pages(
        &mut self,
        since: Time,
        now: Time,
        limit: usize,
    ) -> Result<Option<Time>> {
        let text = "SELECT tenant_id, scope, resolution, first_second, expires_at \
            FROM statistics_pages WHERE expires_at >= ? AND expires_at <= ? \
            ORDER BY expires_at LIMIT ?";
        let read_row = |row: &Row| {
            let key = row![
                row.get_column::<TenantId>("tenant_id")?,
                row.get_column::<u128>("scope")?,
                row.get_column::<i64>("resolution")?,
                row.get_column::<i64>("first_second")?
            ];
            Ok((key, row.get_column::<Time>("expires_at")?))
        };
        let expired = self
            .fetch_all(sql!(text, since, now, limit), read_row)
            .await?;
        let last_expiry = expired.last().map(|(_, expires_at)| *expires_at);
        let statement = sql!(
            "DELETE FROM statistics_pages \
             WHERE (tenant_id, scope, resolution, first_second) IN ({rows})"
        );
        self.execute_statement(statement.bind_rows(expired.into_iter().map(|(key, _)| key)))
            .await?;
        Ok(last_expiry)
    }
}
