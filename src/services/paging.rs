//! Lists are read from the newest down, a page at a time. A page's cursor is the key of the next
//! page's first row.

use crate::{
    error::{Error, Result, check_field},
    model::{json::to_text, time::Time},
    platform::clock::Clock,
    store::IdRange,
};
use serde::Serialize;

const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 250;
const MAX_PAGE_SETTINGS_BYTES: usize = 1 << 20;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Page<T> {
    pub data: Vec<T>,
    /// `None` on the last page.
    pub next_cursor: Option<String>,
}

impl<T> Page<T> {
    pub fn map_items<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page {
            data: self.data.into_iter().map(convert).collect(),
            next_cursor: self.next_cursor,
        }
    }
}

/// Declares a list's query: the paging parameters and its own optional filters. `#[serde(flatten)]`
/// cannot do this, since it does not work with `deny_unknown_fields`.
macro_rules! define_list_query {
    ($name:ident { $($(#[$attribute:meta])* $filter:ident: $type:ty),* $(,)? }) => {
        #[derive(Default, serde::Deserialize, utoipa::ToSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        pub struct $name {
            #[schema(minimum = 1, maximum = 250)]
            pub limit: Option<usize>,
            /// The `nextCursor` of the page before.
            pub cursor: Option<String>,
            pub since: Option<$crate::model::time::Time>,
            pub until: Option<$crate::model::time::Time>,
            $($(#[$attribute])* pub $filter: Option<$type>,)*
        }

        impl $name {
            fn create_pager(
                &self,
                clock: &$crate::platform::clock::Clock,
            ) -> $crate::error::Result<$crate::services::paging::Pager> {
                let Self { limit, since, until, .. } = *self;
                let cursor = self.cursor.as_deref();
                $crate::services::paging::Pager::new(clock, limit, cursor, since, until)
            }
        }
    };
}
pub(super) use define_list_query;

/// The least key of a row that was created at `time`. An id is its own key.
pub fn to_page_key(time: Time) -> u128 {
    u128::from(time.0.max(0).unsigned_abs()) << 64
}

fn parse_cursor(cursor: &str) -> Result<u128> {
    match u128::from_str_radix(cursor, 16) {
        Ok(key) if cursor.len() == 32 => Ok(key),
        _ => Err(Error::invalid_field(
            "cursor",
            "give the `nextCursor` of the page before",
        )),
    }
}

pub struct Pager {
    /// Its limit is one more than the page's, which shows whether another page follows.
    pub range: IdRange,
    /// Where the next page starts if this one ends at its size limit.
    first_excluded_key: Option<u128>,
}

impl Pager {
    pub fn new(
        clock: &Clock,
        limit: Option<usize>,
        cursor: Option<&str>,
        since: Option<Time>,
        until: Option<Time>,
    ) -> Result<Self> {
        let limit = limit.unwrap_or(DEFAULT_LIMIT);
        check_field(
            (1..=MAX_LIMIT).contains(&limit),
            "limit",
            format_args!("must be from 1 to {MAX_LIMIT}"),
        )?;
        let cursor = cursor.map_or(Ok(u128::MAX), parse_cursor)?;
        let (since, until) = clock.widen_range(since, until);
        let until = until.map_or(u128::MAX, |until| {
            to_page_key(until.to_inclusive_bound()) | u128::from(u64::MAX)
        });
        let range = IdRange {
            low: since.map_or(0, to_page_key),
            high: cursor.min(until),
            limit: limit + 1,
        };
        Ok(Self {
            range,
            first_excluded_key: None,
        })
    }

    /// Ends this page before the row with `key`, if there is one, which would exceed its size
    /// limit.
    pub fn end_page_before(&mut self, key: Option<u128>) {
        if let Some(key) = key {
            self.range.low = key + 1;
            self.first_excluded_key = Some(key);
        }
    }

    /// The rows of a list in memory, newest first, that a query for `range` would return.
    pub fn select_rows<T>(
        &self,
        rows: impl Iterator<Item = T>,
        get_key: impl Fn(&T) -> u128,
    ) -> Vec<T> {
        let IdRange { low, high, limit } = self.range;
        rows.filter(|row| (low..=high).contains(&get_key(row)))
            .take(limit)
            .collect()
    }

    /// `rows` are the result of a query for `range`.
    pub fn build_page<T>(&self, mut rows: Vec<T>, get_key: impl Fn(&T) -> u128) -> Page<T> {
        let next_row = if rows.len() == self.range.limit {
            rows.pop()
        } else {
            None
        };
        let next_key = next_row.as_ref().map(get_key).or(self.first_excluded_key);
        Page {
            data: rows,
            next_cursor: next_key.map(|key| format!("{key:032x}")),
        }
    }

    /// Ends the page at the row with which the rows' settings reach [`MAX_PAGE_SETTINGS_BYTES`].
    pub fn limit_by_size<T, S: Serialize>(
        &mut self,
        rows: &mut Vec<T>,
        get_settings: impl Fn(&T) -> &S,
    ) {
        let mut page_bytes = 0;
        for (index, row) in rows.iter().enumerate() {
            page_bytes += to_text(get_settings(row)).len();
            if page_bytes >= MAX_PAGE_SETTINGS_BYTES {
                self.range.limit = self.range.limit.min(index + 2);
                break;
            }
        }
        rows.truncate(self.range.limit);
    }
}
