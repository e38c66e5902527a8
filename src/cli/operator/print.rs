//! Proofs on a terminal. The stream strips the colours where they are not wanted.

use std::io::{self, Write};
use std::time::SystemTime;

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::admin::reading::{self, Tone, clip};
use crate::operation::{Proof, Status, Time};
use crate::telemetry::{Brief, Printable};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();

pub fn colour(tone: impl Into<Tone>) -> Style {
    match tone.into() {
        Tone::Landed => AnsiColor::Green.on_default(),
        Tone::Saved => AnsiColor::Cyan.on_default(),
        Tone::Waiting => AnsiColor::Yellow.on_default(),
        Tone::Doubt => AnsiColor::Red.on_default().bold(),
        Tone::Stopped => AnsiColor::Magenta.on_default(),
        Tone::Plain => Style::new(),
    }
}

pub fn json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    writeln!(out, "{}", serde_json::to_string_pretty(value)?)
}

/// Aligned rows. Its columns only ever widen, so that rows printed later still line up.
#[derive(Default)]
pub struct Table {
    widths: [usize; 7],
    begun: bool,
}

impl Table {
    pub fn print(&mut self, out: &mut impl Write, proofs: &[Proof]) -> io::Result<()> {
        let now = Time::from(SystemTime::now());
        let head = [
            "ID", "AGE", "STATUS", "TOOL", "AGENT", "WORKFLOW", "REQUEST",
        ];
        let mut rows = Vec::new();
        if !self.begun && !proofs.is_empty() {
            rows.push((None, head.map(str::to_owned)));
            self.begun = true;
        }
        rows.extend(proofs.iter().map(|it| (Some(it.status), cells(it, now))));
        for (_, cells) in &rows {
            for (width, cell) in self.widths.iter_mut().zip(cells) {
                *width = cell.width().max(*width);
            }
        }
        for (status, cells) in &rows {
            for (at, cell) in cells.iter().enumerate() {
                let style = match (status, at) {
                    (None, _) => BOLD,
                    (Some(status), 2) => colour(*status),
                    (_, 1 | 6) => DIM,
                    _ => Style::new(),
                };
                let gap = match at + 1 < cells.len() {
                    true => self.widths[at] - cell.width() + 2,
                    false => 0,
                };
                write!(out, "{style}{cell}{style:#}{:gap$}", "")?;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}

fn cells(proof: &Proof, now: Time) -> [String; 7] {
    [
        reading::short_id(proof.execution_id),
        reading::age(now.since(proof.execution_id.created())),
        proof.status.to_string(),
        clip(&proof.tool, 48),
        clip(proof.agent_id.as_deref().unwrap_or("-"), 32),
        clip(proof.workflow.as_deref().unwrap_or("-"), 32),
        reading::gist(proof, 80),
    ]
}

/// The facts, the parameters and the timeline.
pub fn proof(out: &mut impl Write, proof: &Proof) -> io::Result<()> {
    let (tone, tool) = (colour(proof.status), Printable(&proof.tool));
    let (status, verdict) = (proof.status, reading::verdict(proof));
    writeln!(
        out,
        "{BOLD}{tool}{BOLD:#}  {tone}{status}{tone:#}  {verdict}."
    )?;
    writeln!(out, "{}\n", Printable(&reading::advice(proof)))?;
    pairs(out, &reading::facts(proof))?;

    let fields: Vec<_> = reading::fields(&proof.params).collect();
    if !fields.is_empty() {
        writeln!(out, "\n{BOLD}Parameters{BOLD:#}")?;
        pairs(out, &fields)?;
    }

    writeln!(out, "\n{BOLD}Timeline{BOLD:#}")?;
    for event in reading::timeline(proof) {
        if let Some(waited) = event.waited {
            writeln!(out, "{:10}{DIM}┊ waited {}{DIM:#}", "", Brief(waited))?;
        }
        let (offset, tone, title) = (event.offset(proof), colour(event.tone), &event.title);
        write!(out, "{DIM}{offset:>8}{DIM:#}  {tone}● {title}{tone:#}")?;
        match event.took {
            Some(took) => writeln!(out, "{DIM} in {}{DIM:#}", Brief(took))?,
            None => writeln!(out)?,
        }
        if let Some(detail) = &event.detail {
            writeln!(out, "{:10}{DIM}│{DIM:#} {detail}", "")?;
        }
    }

    let verbs = match proof.status {
        Status::PendingApproval => [("approve", ""), ("deny", "")],
        Status::Unknown => [("resolve", " --landed"), ("resolve", " --not-landed")],
        _ => return Ok(()),
    };
    writeln!(out, "\n{BOLD}To decide{BOLD:#}")?;
    for (verb, flag) in verbs {
        let id = proof.execution_id;
        writeln!(out, "  onceward {verb} {id}{flag} --reason TEXT")?;
    }
    Ok(())
}

fn pairs(out: &mut impl Write, pairs: &[(impl AsRef<str>, String)]) -> io::Result<()> {
    let widths = pairs.iter().map(|(name, _)| name.as_ref().width());
    let width = widths.max().unwrap_or(0).min(40);
    for (name, value) in pairs {
        let name = name.as_ref();
        let gap = width.saturating_sub(name.width()) + 2;
        writeln!(out, "  {DIM}{name}{DIM:#}{:gap$}{value}", "")?;
    }
    Ok(())
}
