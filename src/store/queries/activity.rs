//! Queries across many endpoints' attempts. Each is one probe of an index per endpoint.

use crate::{
    model::id::{AttemptId, EndpointId, EventId},
    store::{ReadConnection, error::Result, sql::sql},
};

impl ReadConnection {
    /// The event of an attempt that went to one of `endpoints`.
    pub async fn find_attempted_event(
        &mut self,
        endpoints: &[EndpointId],
        id: AttemptId,
    ) -> Result<Option<EventId>> {
        let query = sql!(
            "SELECT event_id FROM attempts WHERE endpoint_id IN ({rows}) AND id = ?",
            id
        );
        self.fetch_optional_value(query.bind_list(endpoints.iter().copied()), "event_id")
            .await
    }
}
