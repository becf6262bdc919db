//! Selects the events that match an [`EventFilter`], through the index of its most selective part.

use rusqlite::params_from_iter;
use rusqlite::types::Value;
use serde_json::json;

use super::Database;
use crate::labels::matches_label;
use crate::storage::EventFilter;
use crate::storage::error::Result;
use crate::storage::query::matches_name;

/// An [`EventFilter`] as SQL. The default matches every event.
#[derive(Debug)]
pub struct EventCondition {
    /// An expression of the columns of `events`, with one `?` for each of `values`.
    pub(super) sql: String,
    values: Vec<Value>,
    /// A half-open range that contains the start of every matching event.
    start_range: [i64; 2],
}

impl Default for EventCondition {
    fn default() -> Self {
        Self { sql: "1".into(), values: Vec::new(), start_range: [i64::MIN, i64::MAX] }
    }
}

impl EventCondition {
    /// Returns the parameters of a statement in which `trailing_values` follow the condition's own.
    pub(super) fn bind_with(&self, trailing_values: &[i64]) -> impl rusqlite::Params {
        let trailing_values = trailing_values.iter().copied().map(Value::from);
        params_from_iter(self.values.iter().cloned().chain(trailing_values))
    }

    fn add_term(&mut self, sql: &str, value: impl Into<Value>) {
        self.sql += &format!(" AND {sql}");
        self.values.push(value.into());
    }

    fn intersect_range(&self, [first, end]: [i64; 2]) -> [i64; 2] {
        [first.max(self.start_range[0]), end.min(self.start_range[1])]
    }
}

impl Database {
    /// Resolves the names in `filter` to their stored spellings, since SQLite folds case only in
    /// ASCII. `ids`, if given, restricts it to those events.
    pub fn build_condition(
        &self,
        filter: &EventFilter,
        ids: Option<&[i64]>,
    ) -> Result<EventCondition> {
        let mut condition = EventCondition::default();
        if let Some(ids) = ids {
            condition.add_term("id IN (SELECT value FROM json_each(?))", json!(ids).to_string());
        }
        for (column, names, is_match) in [
            ("lines", &filter.lines, is_in_array as fn(&str, &str) -> bool),
            ("zones", &filter.zones, is_in_array),
            ("label", &filter.labels, matches_label),
            ("camera", &filter.cameras, matches_name),
        ] {
            if names.is_empty() {
                continue;
            }
            let mut values = self.list_distinct_values("events", column)?;
            values.retain(|value| names.iter().any(|name| is_match(name, value)));
            // A unary `+` hides a term from the planner, which has no statistics to choose by.
            let prefix = if condition.values.is_empty() { "" } else { "+" };
            let sql = format!("{prefix}{column} IN (SELECT value FROM json_each(?))");
            condition.add_term(&sql, json!(values).to_string());
        }
        if let Some(since_ms) = filter.since.map(|since| since.as_millisecond()) {
            condition.add_term("coalesce(end_ms >= ?, 1)", since_ms);
            let sql = "SELECT min(
                ?1 - (SELECT coalesce(max(end_ms - start_ms), 0) FROM events),
                (SELECT coalesce(min(+start_ms), ?1) FROM events WHERE end_ms IS NULL))";
            condition.start_range[0] = self.query_value(sql, [since_ms])?.unwrap_or(i64::MIN);
        }
        if let Some(until_ms) = filter.until.map(|until| until.as_millisecond()) {
            condition.add_term("+start_ms <= ?", until_ms);
            condition.start_range[1] = until_ms + 1;
        }
        Ok(condition)
    }

    /// Takes one search of the index of `column` for each value; `DISTINCT` would read every row.
    pub fn list_distinct_values(
        &self,
        table: &'static str,
        column: &'static str,
    ) -> Result<Vec<String>> {
        let sql = format!(
            "WITH RECURSIVE found(value) AS (
                 SELECT min({column}) FROM {table} UNION ALL
                 SELECT (SELECT min({column}) FROM {table} WHERE {column} > value) FROM found
                 WHERE value IS NOT NULL)
             SELECT value FROM found WHERE value IS NOT NULL"
        );
        self.query_rows(&sql, [], |row| row.get(0))
    }

    /// Returns the ids of the events that match `condition`, latest start first. If the event
    /// `before_id` was removed, the list continues at the lower ids.
    pub fn list_event_ids(
        &self,
        condition: &EventCondition,
        EventFilter { before_id, limit, .. }: &EventFilter,
    ) -> Result<Vec<i64>> {
        let before_ms: Option<i64> =
            self.query_value("SELECT start_ms FROM events WHERE id = ?", [before_id])?;
        let [first, end] =
            condition.intersect_range([i64::MIN, before_ms.map_or(i64::MAX, |ms| ms + 1)]);
        let sql = format!(
            "SELECT id FROM events WHERE {} AND start_ms >= ? AND start_ms < ?
             AND (+start_ms < ? OR +id < ?) ORDER BY start_ms DESC, id DESC LIMIT ?",
            condition.sql
        );
        let limit = limit.and_then(|limit| limit.try_into().ok()).unwrap_or(i64::MAX);
        let values =
            [first, end, before_ms.unwrap_or(i64::MIN), before_id.unwrap_or(i64::MAX), limit];
        self.query_rows(&sql, condition.bind_with(&values), |row| row.get(0))
    }

    /// Returns the latest or the earliest start in the half-open `range` that matches `condition`.
    pub fn find_matching_start(
        &self,
        condition: &EventCondition,
        range: [i64; 2],
        is_latest: bool,
    ) -> Result<Option<i64>> {
        let order = if is_latest { "DESC" } else { "ASC" };
        let sql = format!(
            "SELECT start_ms FROM events WHERE {} AND start_ms >= ? AND start_ms < ?
             ORDER BY start_ms {order} LIMIT 1",
            condition.sql
        );
        self.query_value(&sql, condition.bind_with(&condition.intersect_range(range)))
    }
}

/// Whether `name` selects an item of the JSON array `array`.
fn is_in_array(name: &str, array: &str) -> bool {
    serde_json::from_str::<Vec<String>>(array)
        .is_ok_and(|items| items.iter().any(|item| matches_name(name, item)))
}
