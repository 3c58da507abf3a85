//! A join whose order does not depend on a table's statistics.

use crate::store::ReadConnection;

impl ReadConnection {
    /// Joins `table` by one index lookup for each row before it.
    ///
    /// SQLite keeps the order of a `CROSS JOIN`. PostgreSQL would scan the whole table if it
    /// expected the query's other conditions to leave few rows, so `OFFSET 0` hides those from it.
    pub(super) fn format_lookup_join(&self, table: &str, alias: &str, condition: &str) -> String {
        if self.connection.is_postgres() {
            format!(
                "CROSS JOIN LATERAL \
                 (SELECT * FROM {table} {alias} WHERE {condition} OFFSET 0) {alias}"
            )
        } else {
            format!("CROSS JOIN {table} {alias} ON {condition}")
        }
    }
}
