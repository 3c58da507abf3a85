//! One text for both databases. `?` is a parameter, `{rows}` a table of many rows, and `{lock}`
//! locks the rows that a query selects.

use super::codec::{Parameter, ToParameter};
use sqlx::{Arguments, error::BoxDynError, postgres::PgArguments, sqlite::SqliteArguments};
use std::{borrow::Cow, fmt::Write};
use uuid::Uuid;

const ROWS: &str = "{rows}";
const LOCK: &str = "{lock}";

/// `sql!(text, parameters…)`. The text is always ours; users' text goes in parameters.
macro_rules! sql {
    ($text:expr $(, $parameter:expr)* $(,)?) => {
        $crate::store::sql::Sql::new($text)$(.bind_value(&$parameter))*
    };
}
pub(super) use sql;

/// The values of one row of `{rows}`. The first is never null. Those after a `;` are owned bytes,
/// which are moved.
macro_rules! row {
    ($($value:expr),+ $(,)? $(; $($bytes:expr),+ $(,)?)?) => {
        [
            $($crate::store::codec::ToParameter::to_parameter(&$value)),+
            $($(, $crate::store::codec::into_parameter($bytes))+)?
        ]
    };
}
pub(super) use row;

pub struct Sql<'a> {
    text: Cow<'static, str>,
    parameters: Vec<Parameter<'a>>,
    cells: Vec<Parameter<'a>>,
    column_count: usize,
    /// Writes that are sent in the same round trip.
    preceding: Vec<Self>,
}

impl<'a> Sql<'a> {
    pub fn new(text: impl Into<Cow<'static, str>>) -> Self {
        Self {
            text: text.into(),
            parameters: Vec::new(),
            cells: Vec::new(),
            column_count: 0,
            preceding: Vec::new(),
        }
    }

    pub fn bind_value(mut self, value: &(impl ToParameter<'a> + ?Sized)) -> Self {
        self.parameters.push(value.to_parameter());
        self
    }

    pub fn push_text(mut self, text: &str) -> Self {
        self.text.to_mut().extend([" ", text]);
        self
    }

    /// Adds a condition with one parameter, if there is a value for it.
    pub fn add_filter(self, condition: &str, value: Option<impl ToParameter<'a>>) -> Self {
        match value {
            Some(value) => self
                .push_text("AND")
                .push_text(condition)
                .bind_value(&value),
            None => self,
        }
    }

    /// With no rows the statement is not run. With many it runs several times.
    pub fn bind_rows<const N: usize>(
        mut self,
        rows: impl IntoIterator<Item = [Parameter<'a>; N]>,
    ) -> Self {
        self.column_count = N;
        self.cells.extend(rows.into_iter().flatten());
        self
    }

    /// For a `{rows}` of one column.
    pub fn bind_list(self, values: impl IntoIterator<Item = impl ToParameter<'a>>) -> Self {
        self.bind_rows(values.into_iter().map(|value| [value.to_parameter()]))
    }

    pub fn with_preceding(self, preceding: Vec<Self>) -> Self {
        Self { preceding, ..self }
    }

    pub fn count_rows(&self) -> usize {
        self.cells.len().checked_div(self.column_count).unwrap_or(0)
    }

    pub fn has_nul(&self) -> bool {
        self.parameters
            .iter()
            .any(|value| matches!(value, Parameter::Text(Some(text)) if text.contains('\0')))
    }

    /// The size of the text and binary values, including those of the `preceding` statements.
    pub fn count_value_bytes(&self) -> usize {
        let sizes = self
            .parameters
            .iter()
            .chain(&self.cells)
            .map(|value| match value {
                Parameter::Text(Some(text)) => text.len(),
                Parameter::Bytes(Some(bytes)) => bytes.len(),
                _ => 0,
            });
        sizes
            .chain(self.preceding.iter().map(Self::count_value_bytes))
            .sum()
    }

    pub fn split_rows(&self, max_row_count: usize) -> Vec<&[Parameter<'a>]> {
        if self.column_count == 0 {
            vec![&[]]
        } else {
            self.cells
                .chunks(max_row_count * self.column_count)
                .collect()
        }
    }

    pub fn render_for_sqlite(
        &self,
        cells: &[Parameter],
    ) -> Result<(String, SqliteArguments), BoxDynError> {
        let (mut text, mut arguments) = (String::new(), SqliteArguments::default());
        for statement in &self.preceding {
            text.extend([
                &*statement.expand_for_sqlite(&statement.cells, &mut arguments)?,
                ";",
            ]);
        }
        Ok((
            text + &self.expand_for_sqlite(cells, &mut arguments)?,
            arguments,
        ))
    }

    /// Adds its values to `arguments`, and returns its text with a parameter for each.
    fn expand_for_sqlite(
        &self,
        cells: &[Parameter],
        arguments: &mut SqliteArguments,
    ) -> Result<String, BoxDynError> {
        let (before, after) = self.text.split_once(ROWS).unwrap_or((&self.text, ""));
        let (leading, trailing) = self.parameters.split_at(before.matches('?').count());
        let mut text = before.replace(LOCK, "");
        let mut padding = 0;
        if let Some(rows) = cells.len().checked_div(self.column_count) {
            // Each row count is its own prepared statement, so counts are rounded up to a few
            // sizes.
            let padded = rows.next_multiple_of((rows.next_power_of_two() / 4).max(1));
            let row = format!("({}?),", "?,".repeat(self.column_count - 1));
            text.extend([
                "SELECT * FROM (VALUES ",
                row.repeat(padded).trim_end_matches(','),
                ") WHERE column1 IS NOT NULL",
            ]);
            text.push_str(&after.replace(LOCK, ""));
            padding = (padded - rows) * self.column_count;
        }
        arguments.reserve(self.parameters.len() + cells.len() + padding, 0);
        for value in leading
            .iter()
            .chain(cells)
            .chain(std::iter::repeat_n(&Parameter::Integer(None), padding))
            .chain(trailing)
        {
            match value {
                Parameter::Integer(integer) => arguments.add(integer),
                Parameter::Text(text) => arguments.add(text.as_deref()),
                Parameter::Bytes(bytes) => arguments.add(bytes.as_deref()),
                Parameter::Id(id) => arguments.add(id.map(Uuid::from_u128)),
            }?;
        }
        Ok(text)
    }

    pub fn render_for_postgres(
        &self,
        cells: &[Parameter],
    ) -> Result<(String, PgArguments), BoxDynError> {
        let (mut text, mut arguments) = (String::new(), PgArguments::default());
        for (index, statement) in self.preceding.iter().enumerate() {
            let separator = if index == 0 { "WITH" } else { "," };
            write!(
                text,
                "{separator} w{index} AS ({}) ",
                statement.expand_for_postgres(&statement.cells, &mut arguments)?
            )?;
        }
        let main_text = self.expand_for_postgres(cells, &mut arguments)?;
        match main_text.strip_prefix("WITH") {
            Some(rest) if !self.preceding.is_empty() => text.extend([",", rest]),
            _ => text.push_str(&main_text),
        }
        Ok((text, arguments))
    }

    /// Adds its values to `arguments`, and returns its text with their numbers.
    fn expand_for_postgres(
        &self,
        cells: &[Parameter],
        arguments: &mut PgArguments,
    ) -> Result<String, BoxDynError> {
        let before = arguments.len();
        let mut text = String::with_capacity(self.text.len() + 32);
        for (index, part) in self.text.split('?').enumerate() {
            if index > 0 {
                write!(text, "${}", before + index)?;
            }
            text.push_str(part);
        }
        // In the select list they are read in parallel; in `FROM` each would first be copied.
        let arrays: Vec<_> = (1..=self.column_count)
            .map(|column| format!("unnest(${})", before + self.parameters.len() + column))
            .collect();
        let text = text
            .replace(LOCK, "FOR UPDATE")
            .replace(ROWS, &format!("SELECT {}", arrays.join(",")));

        for value in &self.parameters {
            match value {
                Parameter::Integer(integer) => arguments.add(integer),
                Parameter::Text(text) => arguments.add(text.as_deref()),
                Parameter::Bytes(bytes) => arguments.add(bytes.as_deref()),
                Parameter::Id(id) => arguments.add(id.map(Uuid::from_u128)),
            }?;
        }
        for column in 0..self.column_count {
            macro_rules! add_array {
                ($variant:ident, $value:ident => $element:expr) => {{
                    let cells = cells[column..].iter().step_by(self.column_count);
                    arguments.add(Vec::from_iter(cells.map(|cell| {
                        if let Parameter::$variant($value) = cell {
                            $element
                        } else {
                            None
                        }
                    })))
                }};
            }
            match cells[column] {
                Parameter::Integer(_) => add_array!(Integer, integer => *integer),
                Parameter::Text(_) => add_array!(Text, text => text.as_deref()),
                Parameter::Bytes(_) => add_array!(Bytes, bytes => bytes.as_deref()),
                Parameter::Id(_) => add_array!(Id, id => id.map(Uuid::from_u128)),
            }?;
        }
        Ok(text)
    }
}
