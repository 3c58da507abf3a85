//! Alerts that are not published yet.

use crate::{
    model::{
        id::{EndpointId, EventId, TenantId},
        time::Time,
    },
    store::{
        ReadConnection, WriteTransaction,
        codec::Row,
        error::Result,
        sql::{row, sql},
    },
};

/// Those of one endpoint, type and due time are counted together.
#[derive(Clone, Debug)]
pub struct Alert {
    pub tenant: TenantId,
    pub endpoint: EndpointId,
    pub event_type: String,
    pub due_at: Time,
    pub event: Option<EventId>,
    pub error_code: Option<String>,
    pub count: i64,
}

fn read_alert(row: &Row) -> Result<Alert> {
    Ok(Alert {
        tenant: row.get_column("tenant_id")?,
        endpoint: row.get_column("endpoint_id")?,
        event_type: row.get_column("type")?,
        due_at: row.get_column("due_at")?,
        event: row.get_column("event_id")?,
        error_code: row.get_column("error_code")?,
        count: row.get_column("count")?,
    })
}

impl ReadConnection {
    /// Whether an alert, an expiry or a receipt timeout is due: one query for an idle gateway.
    pub async fn has_due_timers(&mut self, now: Time) -> Result<bool> {
        let query = sql!(
            "SELECT min(due_at) AS due_at FROM alerts UNION ALL SELECT min(receipt_due_at) \
             FROM attempts WHERE confirmation = 1 UNION ALL SELECT min(expires_at) FROM events \
             WHERE expires_at IS NOT NULL AND state IN (1, 2)"
        );
        let due_times: Vec<Option<Time>> = self.fetch_values(query, "due_at").await?;
        Ok(due_times.into_iter().flatten().any(|due_at| due_at <= now))
    }

    pub async fn list_due_alerts(&mut self, now: Time, limit: usize) -> Result<Vec<Alert>> {
        let query = sql!(
            "SELECT * FROM alerts WHERE due_at <= ? ORDER BY due_at LIMIT ?",
            now,
            limit
        );
        self.fetch_all(query, read_alert).await
    }
}

impl WriteTransaction {
    pub async fn add_alerts(&mut self, alerts: &[Alert]) -> Result<()> {
        let statement = sql!(
            "INSERT INTO alerts (tenant_id, endpoint_id, type, due_at, event_id, error_code, \
             count) {rows} ON CONFLICT (endpoint_id, type, due_at) \
             DO UPDATE SET count = alerts.count + excluded.count, event_id = excluded.event_id, \
             error_code = excluded.error_code"
        );
        let rows = alerts.iter().map(|alert| {
            row![
                alert.tenant,
                alert.endpoint,
                alert.event_type,
                alert.due_at,
                alert.event,
                alert.error_code,
                alert.count
            ]
        });
        self.execute_statement(statement.bind_rows(rows)).await
    }

    /// Deletes the endpoints' alerts of a type that are not due yet.
    pub async fn cancel_alerts(
        &mut self,
        endpoints: &[EndpointId],
        event_type: &str,
        now: Time,
    ) -> Result<()> {
        let statement = sql!(
            "DELETE FROM alerts WHERE type = ? AND due_at > ? AND endpoint_id IN ({rows})",
            event_type,
            now
        );
        self.execute_statement(statement.bind_list(endpoints.iter().copied()))
            .await
    }

    pub async fn delete_alerts(&mut self, alerts: &[Alert]) -> Result<()> {
        let statement = sql!("DELETE FROM alerts WHERE (endpoint_id, type, due_at) IN ({rows})");
        let rows = alerts
            .iter()
            .map(|alert| row![alert.endpoint, &*alert.event_type, alert.due_at]);
        self.execute_statement(statement.bind_rows(rows)).await
    }
}
