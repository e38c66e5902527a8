//! Lists records, newest first. Rows rule most of them out, so that few are read.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Shared;
use super::segment::{Row, tag};
use crate::journal::{Error, Filter};
use crate::operation::{Id, Record, Status};

pub(super) fn scan(
    shared: &Shared,
    filter: &Filter,
    retention: Duration,
) -> Result<Vec<Record>, Error> {
    let sieve = Sieve::new(filter);
    let (mut rows, segments): (Vec<Row>, _) = {
        let index = shared.index.read();
        if filter.needs_sweeping
            || filter
                .status
                .is_some_and(|status| Status::UNRESOLVED.contains(&status))
        {
            (
                index
                    .unresolved
                    .values()
                    .filter(|row| sieve.passes(row))
                    .copied()
                    .collect(),
                Vec::new(),
            )
        } else {
            let rows = index.tail.rows.values().filter(|row| sieve.passes(row));
            (rows.copied().collect(), index.segments.clone())
        }
    };
    rows.sort_unstable_by_key(|row| std::cmp::Reverse(row.id));
    let mut best = Best {
        shared,
        filter,
        retention,
        records: BTreeMap::new(),
    };
    best.offer(rows.iter())?;
    for segment in segments.iter().rev() {
        let mut before = filter.before;
        // The ids of segments overlap, so each is read for as long as it could add to the best.
        while best.wants(before.map_or(segment.newest, |before| {
            before.previous().min(segment.newest)
        })) {
            let rows = segment.rows_before(&shared.disk, before)?;
            let Some(last) = rows.last() else { break };
            before = Some(last.id);
            let alive =
                |row: &&Row| best.now_is_before(row.needed_until().max(segment.sealed + retention));
            let rows: Vec<_> = rows
                .iter()
                .filter(|row| sieve.passes(row))
                .filter(alive)
                .collect();
            best.offer(rows.into_iter())?;
        }
    }
    Ok(best.records.into_values().rev().collect())
}

struct Best<'a> {
    shared: &'a Shared,
    filter: &'a Filter,
    retention: Duration,
    records: BTreeMap<Id, Record>,
}

impl Best<'_> {
    fn wants(&self, id: Id) -> bool {
        let beaten = |(worst, _): (&Id, _)| id > *worst;
        self.filter.since.is_none_or(|since| id.created() >= since)
            && (self.records.len() < self.filter.limit
                || self.records.first_key_value().is_some_and(beaten))
    }

    fn now_is_before(&self, time: crate::operation::Time) -> bool {
        self.shared.clock.now() <= time
    }

    /// A row may be stale or a tag may collide, so the latest version has the last word.
    fn offer<'r>(&mut self, newest_first: impl Iterator<Item = &'r Row>) -> Result<(), Error> {
        for row in newest_first {
            if !self.wants(row.id) {
                break;
            }
            if let Some(record) = self.shared.index.read().record(&self.shared.disk, row.id)?
                && self.filter.matches(&record)
                && self.now_is_before(record.expiry(self.retention))
            {
                self.records.insert(record.id, record);
                if self.records.len() > self.filter.limit {
                    self.records.pop_first();
                }
            }
        }
        Ok(())
    }
}

/// The filter, in the terms of a row. It passes every row whose record matches.
struct Sieve<'a> {
    filter: &'a Filter,
    /// Of the tool, the agent, the workflow and either key.
    tags: [Option<u16>; 4],
    /// The leading bits of an id's random part, and how many bits follow them.
    prefix: Option<(u32, usize)>,
}

impl<'a> Sieve<'a> {
    fn new(filter: &'a Filter) -> Self {
        let texts = [&filter.tool, &filter.agent, &filter.workflow, &filter.key];
        let prefix = filter
            .id_prefix
            .as_deref()
            .filter(|prefix| !prefix.is_empty())
            .map(|prefix| {
                let digits = prefix.get(..8).unwrap_or(prefix);
                let bits = u32::from_str_radix(digits, 16).unwrap_or_default();
                (bits, 32_usize.saturating_sub(4 * digits.len()))
            });
        Self {
            filter,
            tags: texts.map(|text| text.as_deref().map(tag)),
            prefix,
        }
    }

    fn passes(&self, row: &Row) -> bool {
        let [named @ .., key] = self.tags;
        named
            .iter()
            .zip(row.tags)
            .all(|(wanted, tag)| wanted.is_none_or(|wanted| wanted == tag))
            && key.is_none_or(|key| row.tags[3..].contains(&key))
            && self
                .filter
                .status
                .is_none_or(|status| status as u8 == row.status)
            && (!self.filter.needs_sweeping || row.needs_sweeping)
            && self
                .prefix
                .is_none_or(|(bits, rest)| row.id.random() >> rest == bits)
            && self.filter.spans(row.id)
    }
}
