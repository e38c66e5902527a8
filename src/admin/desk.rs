//! Finding records and deciding them: what the API and the console both do.

use std::time::SystemTime;

use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::access::Operator;
use super::{Admin, Problem, reading};
use crate::journal::Filter;
use crate::operation::{Id, Order, Proof, Record, Status, Time};

/// The query of `GET /v1/executions`. An empty field is an absent one, as forms send them.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Search {
    pub tool: String,
    pub agent: String,
    pub workflow: String,
    #[serde(alias = "outcome")]
    pub status: String,
    pub key: String,
    /// A time, or a span before now.
    pub since: String,
    pub until: String,
    /// The `next` of the page before.
    pub before: String,
    pub limit: Option<usize>,
}

/// One page, newest first.
#[derive(Debug, Serialize, Deserialize)]
pub struct Listing {
    pub executions: Vec<Proof>,
    pub next: Option<Id>,
}

pub const PAGE_LIMIT: usize = 1000;

impl Search {
    /// As a URL's query.
    pub fn query(&self) -> String {
        let limit = self.limit.map(|it| it.to_string()).unwrap_or_default();
        let fields = [
            ("tool", &self.tool),
            ("agent", &self.agent),
            ("workflow", &self.workflow),
            ("status", &self.status),
            ("key", &self.key),
            ("since", &self.since),
            ("until", &self.until),
            ("before", &self.before),
            ("limit", &limit),
        ];
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields.iter().filter(|(_, value)| !value.is_empty()))
            .finish()
    }

    fn filter(&self, now: Time) -> Result<Filter, String> {
        fn given(field: &str) -> Option<&str> {
            Some(field.trim()).filter(|text| !text.is_empty())
        }
        let text = |field| given(field).map(str::to_owned);
        let time = |field| given(field).map(|text| moment(text, now)).transpose();
        let before = given(&self.before).map(str::parse::<Id>).transpose()?;
        let until = time(&self.until)?.map(|until| Id::new(until, 0));
        let limit = self.limit.unwrap_or(50);
        if !(1..=PAGE_LIMIT).contains(&limit) {
            return Err(format!("limit must be from 1 to {PAGE_LIMIT}"));
        }
        Ok(Filter {
            tool: text(&self.tool),
            agent: text(&self.agent),
            workflow: text(&self.workflow),
            status: given(&self.status).map(str::parse).transpose()?,
            key: text(&self.key),
            since: time(&self.since)?,
            before: before.into_iter().chain(until).min(),
            limit,
            ..Filter::default()
        })
    }
}

/// A time without a zone is in UTC, and may stop at the day or the minute.
fn moment(text: &str, now: Time) -> Result<Time, String> {
    let ago = humantime::parse_duration(text)
        .ok()
        .map(|span| Time(now.0.saturating_sub((Time(0) + span).0)));
    let written = ["", "Z", ":00Z", "T00:00:00Z"]
        .iter()
        .find_map(|rest| chrono::DateTime::parse_from_rfc3339(&format!("{text}{rest}")).ok());
    ago.or(written.map(|time| SystemTime::from(time).into()))
        .ok_or_else(|| {
            format!("`{text}` is not a time: write a span such as 15m, or 2027-01-31T09:30:00Z")
        })
}

impl Admin {
    pub(super) async fn list(&self, search: &Search) -> Result<Listing, Problem> {
        let journal = self.engine.journal();
        let now = journal.now();
        let mut filter = search.filter(now).map_err(Problem::invalid)?;
        let limit = filter.limit;
        filter.limit += 1;
        let mut records = journal.scan(&filter).await?;
        let more = records.len() > limit;
        records.truncate(limit);
        Ok(Listing {
            next: records.last().filter(|_| more).map(|last| last.id),
            executions: records.iter().map(|it| Proof::of(it, now)).collect(),
        })
    }

    /// The record that an id, or the start of one, names.
    pub(super) async fn record(&self, name: &str) -> Result<Record, Problem> {
        let journal = self.engine.journal();
        let id = self.complete(name).await?;
        let record = match journal.update(id, |_, _| (false, ())).await {
            Ok(current) => current.map(|(record, ())| record),
            // A journal that takes no writes is when people most need to read it.
            Err(_) => journal.get(id).await?,
        };
        record.ok_or_else(|| missing(name))
    }

    pub(super) fn proof(&self, record: &Record) -> Proof {
        Proof::of(record, self.engine.journal().now())
    }

    /// `unseen` says that the operator knows that the record shows only part of the call.
    pub(super) async fn decide(
        &self,
        operator: &Operator,
        name: &str,
        order: Order,
        reason: &str,
        unseen: bool,
    ) -> Result<Record, Problem> {
        operator.may(order, &self.engine.policies())?;
        if reason.chars().count() > REASON_LIMIT {
            let message = format!("a reason has at most {REASON_LIMIT} characters");
            return Err(Problem::invalid(message));
        }
        let reason = Some(reason.trim()).filter(|reason| !reason.is_empty());
        let id = self.complete(name).await?;
        let obey = |record: &mut Record, now| {
            let pending = order == Order::Approve && record.status() == Status::PendingApproval;
            if pending && !unseen && reading::is_partial(&Proof::of(record, now)) {
                return (false, Err(NOT_SHOWN.to_owned()));
            }
            let result = record.obey(order, operator.name(), reason, now);
            let result = result.map_err(|why| why.to_string());
            (result.is_ok(), result)
        };
        let updated = self.engine.journal().update(id, obey).await?;
        let (record, result) = updated.ok_or_else(|| missing(name))?;
        result.map_err(|why| Problem::conflict(format!("execution {id} is unchanged: {why}")))?;
        if let Some(decision) = record.decisions.last() {
            let (tool, by) = (&record.subject.tool, operator.name());
            tracing::info!(%id, %tool, by, reason, "{}", decision.kind.summary());
        }
        Ok(record)
    }

    async fn complete(&self, name: &str) -> Result<Id, Problem> {
        if let Ok(id) = name.parse() {
            return Ok(id);
        }
        if !is_id_prefix(name) {
            let message = format!("`{name}` is not an id: give 4 to 24 of its hexadecimal digits");
            return Err(Problem::not_found(message));
        }
        let filter = Filter {
            id_prefix: Some(name.to_ascii_lowercase()),
            limit: 2,
            ..Filter::default()
        };
        match self.engine.journal().scan(&filter).await?.as_slice() {
            [] => Err(missing(name)),
            [only] => Ok(only.id),
            [one, other, ..] => {
                let (one, other) = (one.id, other.id);
                let message = format!("{name} begins both {one} and {other}: give more digits");
                Err(Problem::new(StatusCode::NOT_FOUND, "ambiguous", message))
            }
        }
    }
}

pub(super) fn is_id_prefix(text: &str) -> bool {
    (4..=24).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn missing(name: &str) -> Problem {
    Problem::not_found(format!(
        "there is no execution {name}: it may be past its retention, or in another journal"
    ))
}

pub(super) const REASON_LIMIT: usize = 1000;
const NOT_SHOWN: &str = "part of the call is NOT shown, because it was too large to store or is \
    not text. To approve it all the same, add --unseen (in the API, `\"unseen\": true`)";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_write_them() {
        let now = moment("2027-01-02T12:00:00Z", Time(0)).unwrap();
        for (text, expected) in [
            ("90m", "2027-01-02T10:30:00.000Z"),
            ("2027-01-01", "2027-01-01T00:00:00.000Z"),
            ("2027-01-01T09:30", "2027-01-01T09:30:00.000Z"),
            ("2027-01-01 09:30:05", "2027-01-01T09:30:05.000Z"),
            ("2027-01-01T09:30:00+02:00", "2027-01-01T07:30:00.000Z"),
            ("900years", "1970-01-01T00:00:00.000Z"),
            ("1066-10-14", "1970-01-01T00:00:00.000Z"),
        ] {
            assert_eq!(moment(text, now).unwrap().to_string(), expected);
        }
        assert!(moment("yesterday", now).is_err());
    }
}
