//! Lists records, newest first. The database sifts them by their tags, a slice at a time.
//!
//! The statement is not a function in the schema, because it must be planned with its values: the
//! filters that are not in use then cost nothing.

use std::time::Duration;

use tokio_postgres::types::Type;

use super::pool::{Fault, Param};
use super::{Postgres, tag};
use crate::journal::{Error, Filter, format};
use crate::operation::{Id, Record, Status};

pub(super) async fn scan(
    store: &Postgres,
    filter: &Filter,
    retention: Duration,
) -> Result<Vec<Record>, Error> {
    let since = Id::new(filter.since.unwrap_or_default(), 0).to_bytes();
    let mut below = filter.before.map_or([u8::MAX; 12], Id::to_bytes).to_vec();
    let randoms = ['0', 'f'].map(|fill| {
        let digits = format!(
            "{}{}",
            filter.id_prefix.as_ref()?,
            fill.to_string().repeat(8)
        );
        // What is not hexadecimal is the start of no id.
        Some(hex::decode(&digits.as_bytes()[..8]).unwrap_or_default())
    });
    let status = filter.status.map(|status| status as i16);
    let texts = [&filter.tool, &filter.agent, &filter.workflow, &filter.key];
    let tags = texts.map(|text| text.as_deref().map(tag));
    let sweeps = match filter.needs_sweeping {
        true => vec![true],
        false => vec![true, false],
    };
    // These have an index of their own.
    let unresolved = Status::UNRESOLVED.into_iter();
    let unresolved = unresolved.filter(|it| filter.needs_sweeping || filter.status == Some(*it));
    let unresolved: Vec<_> = unresolved.map(|status| status as i16).collect();
    let (sql, milestones) = match unresolved.is_empty() {
        true => ([EVERY, SIFT].concat(), MILESTONES),
        false => ([UNRESOLVED, SIFT].concat(), 0),
    };

    let mut records = Vec::new();
    let mut page = filter.limit.min(PAGE);
    while records.len() < filter.limit {
        let params: [Param; 13] = [
            (&&since[..], Type::BYTEA),
            (&below, Type::BYTEA),
            (&randoms[0], Type::BYTEA),
            (&randoms[1], Type::BYTEA),
            (&status, Type::INT2),
            (&tags[0], Type::INT4),
            (&tags[1], Type::INT4),
            (&tags[2], Type::INT4),
            (&tags[3], Type::INT4),
            (&sweeps, Type::BOOL_ARRAY),
            (&unresolved, Type::INT2_ARRAY),
            (&(page as i64), Type::INT8),
            (&milestones, Type::INT4),
        ];
        let rows = store.chore(&sql, &params).await?;
        let now = store.presence.now();
        for row in &rows {
            below = row.try_get(0).map_err(Fault::from)?;
            let Some(body) = row.try_get(1).map_err(Fault::from)? else {
                continue;
            };
            let record = format::decode(body)?;
            if filter.matches(&record) && now <= record.expiry(retention) {
                records.push(record);
            }
        }
        if rows.len() < page {
            break;
        }
        // A run of expired or unwanted records is not crossed a few at a time.
        page = (page * 2).min(PAGE);
    }
    records.truncate(filter.limit);
    Ok(records)
}

const EVERY: &str = "WITH candidates AS (SELECT * FROM onceward.records)";
/// An order and an unknown limit get a plain scan of the index. Only that marks dead entries for
/// reuse, which keeps the index small.
const UNRESOLVED: &str = "
    WITH candidates AS MATERIALIZED (
        SELECT found.* FROM unnest($10) its_sweep, unnest($11) its_status, LATERAL (
            SELECT id, status, tool, agent, workflow, key, caller_key FROM onceward.records
            WHERE needed_until IS NULL AND sweep = its_sweep AND status = its_status
            ORDER BY substring(id FROM 9) LIMIT (SELECT NULL::bigint)) found)";
/// Milestones, picked by the id's random last byte, fill the page too and have no body. That bounds
/// a statement's work for far less than counting rows would cost.
const SIFT: &str = "
    SELECT id, CASE WHEN may_match THEN (SELECT body FROM onceward.records WHERE id = c.id) END
    FROM candidates c, LATERAL (
        SELECT ($3 IS NULL OR substring(id FROM 9) BETWEEN $3 AND $4)
           AND ($5 IS NULL OR status = $5)
           AND ($6 IS NULL OR tool = $6)
           AND ($7 IS NULL OR agent = $7)
           AND ($8 IS NULL OR workflow = $8)
           AND ($9 IS NULL OR $9 IN (key, caller_key)) AS may_match) sifted
    WHERE id >= $1 AND id < $2 AND (may_match OR get_byte(id, 11) < $13)
    ORDER BY id DESC LIMIT $12";
/// Rows that one statement returns.
const PAGE: usize = 256;
/// In 256 ids. So a statement looks at about 65,000 at most.
const MILESTONES: i32 = if cfg!(test) { 64 } else { 1 };
