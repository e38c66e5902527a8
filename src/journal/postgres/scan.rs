//! Lists records, newest first. The database sifts them by their tags, a slice at a time.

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
    let sweeps = vec![true, filter.needs_sweeping];
    // These have an index of their own.
    let unresolved = Status::UNRESOLVED.into_iter();
    let unresolved = unresolved.filter(|it| filter.needs_sweeping || filter.status == Some(*it));
    let unresolved: Vec<_> = unresolved.map(|status| status as i16).collect();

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
            (&SLICE, Type::INT8),
        ];
        let rows = store.chore(SCAN, &params).await?;
        let (now, mut cut) = (store.presence.now(), false);
        for row in &rows {
            below = row.try_get(0).map_err(Fault::from)?;
            cut = row.try_get(1).map_err(Fault::from)?;
            let record = format::decode(row.try_get(2).map_err(Fault::from)?)?;
            if filter.matches(&record) && now <= record.expiry(retention) {
                records.push(record);
            }
        }
        if rows.len() < page && !cut {
            break;
        }
        // A run of expired records is not crossed a few at a time.
        page = (page * 2).min(PAGE);
    }
    records.truncate(filter.limit);
    Ok(records)
}

const SCAN: &str =
    "SELECT * FROM onceward.scan($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)";
/// Records that one statement returns, and ids that it looks at.
const PAGE: usize = 256;
const SLICE: i64 = if cfg!(test) { 40 } else { 50_000 };
