//! `onceward test`: runs the cases in policy files, offline, through the code that the proxy uses.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

use anstream::println;
use anyhow::{Context, anyhow, ensure};
use serde_json::{Value, json};

use crate::call::{Basis, Call, Keyring, Resend};
use crate::execution::{Assessment, preview};
use crate::policy::{Case, CaseRequest, Extra, Finds, IdentityKind, Op, Page, Policies, Scope};
use crate::state::{Secret, random_token};

#[derive(clap::Args)]
pub struct Args {
    /// A policy file or folder [default: the bundled packs]
    #[arg(env = "ONCEWARD_POLICIES")]
    path: Option<PathBuf>,
    /// Print JSON
    #[arg(long, env = "ONCEWARD_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let policies = Policies::load(args.path.as_deref()).map_err(|errors| anyhow!("{errors}"))?;
    ensure!(
        !policies.cases().is_empty(),
        "there are no cases to run: add a `cases:` list to the policy"
    );
    let bench = Bench {
        policies: &policies,
        keyring: Keyring::new(&Secret::new(&random_token())?),
        now: SystemTime::now(),
    };
    let faults = |case| {
        bench
            .faults(case)
            .unwrap_or_else(|error| vec![format!("{error:#}")])
    };
    let results: Vec<_> = policies
        .cases()
        .iter()
        .map(|case| (case, faults(case)))
        .collect();
    let failed = results
        .iter()
        .filter(|(_, faults)| !faults.is_empty())
        .count();
    let passed = results.len() - failed;
    if args.json {
        let cases = results.iter().map(|(case, faults)| {
            json!({"file": case.file, "name": case.name, "passed": faults.is_empty(), "faults": faults})
        });
        println!(
            "{:#}",
            json!({"passed": passed, "failed": failed, "cases": Value::from_iter(cases)})
        );
    } else {
        for (case, faults) in &results {
            println!(
                "{} {}: {}",
                if faults.is_empty() { "ok  " } else { "FAIL" },
                case.file,
                case.name
            );
            faults.iter().for_each(|fault| println!("       {fault}"));
        }
        println!("{passed} passed, {failed} failed");
    }
    Ok(if failed == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

struct Bench<'a> {
    policies: &'a Policies,
    keyring: Keyring,
    now: SystemTime,
}

impl Bench<'_> {
    fn assess(&self, request: &CaseRequest) -> anyhow::Result<Assessment> {
        let (request, caller) = request.build()?;
        Ok(preview(
            self.policies,
            request,
            caller,
            &self.keyring,
            self.now,
        ))
    }

    /// Each way in which the case's expectations are not met.
    fn faults(&self, case: &Case) -> anyhow::Result<Vec<String>> {
        let assessment = self.assess(&case.request)?;
        let (tool, refusal, matched) = match &assessment {
            Assessment::Passes => (None, None, None),
            Assessment::TurnedAway(tool, _, refusal) => (tool.as_ref(), Some(refusal), None),
            Assessment::Matched(scope, call, terms) => (
                Some(scope.tool()),
                terms.barred.as_ref().or(terms.refused.as_ref()),
                Some((scope, call, terms)),
            ),
        };
        let (expect, call) = (&case.expect, matched.map(|(_, call, _)| call));
        let identity = call.map(|call| match call.basis {
            Basis::Nothing => IdentityKind::None,
            Basis::Content => IdentityKind::Inferred,
            Basis::OncewardKey | Basis::DedupeBy | Basis::CallerKey => IdentityKind::Named,
        });
        let repeat = case
            .repeat
            .as_ref()
            .map(|repeat| self.assess(repeat))
            .transpose()?;
        let same = match (call, &repeat) {
            (Some(first), Some(Assessment::Matched(_, second, _))) => {
                first.keys.identity.is_some() && first.keys.identity == second.keys.identity
            }
            _ => false,
        };
        let (means, finds) = match matched {
            Some((scope, call, _)) => self.replies(case, scope, call)?,
            None => (Value::Null, Value::Null),
        };
        let checks = [
            (
                "tool",
                json!(expect.tool),
                json!(tool.map_or("none", |tool| &tool.name)),
            ),
            (
                "class",
                json!(expect.class),
                json!(call.map(|call| &call.subject.class)),
            ),
            (
                "identity",
                json!(expect.identity),
                json!(identity.unwrap_or(IdentityKind::None)),
            ),
            ("blocked", json!(expect.blocked), json!(refusal.is_some())),
            (
                "approval",
                json!(expect.approval),
                json!(matched.is_some_and(|(_, _, terms)| terms.approval.is_some())),
            ),
            ("means", json!(expect.means), means),
            ("finds", json!(expect.finds), finds),
            ("same_operation", json!(expect.same_operation), json!(same)),
        ];
        let unmet = checks
            .into_iter()
            .filter(|(_, expected, got)| !expected.is_null() && expected != got);
        let mut faults: Vec<_> = unmet
            .map(|(field, expected, got)| format!("{field}: expected {expected}, got {got}"))
            .collect();
        if !faults.is_empty() {
            faults.extend(refusal.map(|refusal| format!("it is blocked: {}", refusal.reason)));
            faults.extend(
                call.and_then(|call| call.unplaced.as_ref())
                    .map(|why| format!("its key or mark cannot be placed: {why}")),
            );
        }
        Ok(faults)
    }

    /// What the case's response means, and what its lookup finds.
    fn replies(&self, case: &Case, scope: &Scope, call: &Call) -> anyhow::Result<(Value, Value)> {
        let (tool, key) = (
            scope.tool(),
            call.key.key(0).map(|(key, _)| key).unwrap_or_default(),
        );
        let op = Some(Op {
            key: &key,
            first_sent: self.now,
            resent: case.resent,
        });
        let extra = Extra {
            op,
            ..Extra::at(self.now)
        };
        let (mut means, mut finds) = (None, None);
        if let Some(response) = &case.response {
            let keyed = matches!(call.contract.resend, Resend::Keyed { .. });
            means = Some(
                tool.judge(
                    scope,
                    &Extra {
                        response: Some(&response.reply(&key)?),
                        ..extra
                    },
                    keyed,
                )
                .means,
            );
        }
        if let Some(page) = &case.lookup {
            let reconcile = tool
                .reconcile
                .as_ref()
                .filter(|_| call.contract.lookup.is_some());
            let reconcile = reconcile.context("this call has no lookup")?;
            let asked = reconcile
                .probe
                .request(scope, &extra)
                .context("the lookup cannot be made")?;
            finds = Some(
                match reconcile.read(
                    scope,
                    &Extra {
                        response: Some(&page.reply(&key)?),
                        ..extra
                    },
                    &asked,
                ) {
                    Page::Found(_) => Finds::Found,
                    Page::Next(_) => Finds::Next,
                    Page::End if reconcile.absent_after.is_some() => Finds::Absent,
                    Page::End | Page::Inconclusive(_) => Finds::Inconclusive,
                },
            );
        }
        Ok((json!(means), json!(finds)))
    }
}
