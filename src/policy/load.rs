//! Files and packs to one set of policies. Every tool is checked, so that one run reports them all.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::access::Access;
use super::compile::Compiler;
use super::error::{At, Checked, Fault, LoadError, LoadErrors, nearest, require};
use super::index::Index;
use super::source::{self, Source};
use super::spec::{self, Mode, Unmatched};
use super::{Case, Policies, Tool, amend, typed, yaml};

/// With no sources, every bundled pack.
pub(super) fn load(sources: &[Source]) -> Result<Policies, LoadErrors> {
    let mut loader = Loader::default();
    let files = loader.parse(sources);
    let mut settings = Settings::default();
    for (source, file) in &files {
        loader.note(source, settings.add(file));
    }
    // A pack ends with its cases, which the proxy has no use for.
    let packs: Vec<Source> = source::packs()
        .into_iter()
        .filter(|(name, _)| sources.is_empty() || settings.uses(name))
        .map(|(name, text)| Source::pack(name, text.split("\ncases:").next().unwrap_or(text)))
        .collect();
    let packs = loader.parse(&packs);
    // What follows would only report the consequences of these.
    loader.finish()?;

    let cases = loader.cases(&files);
    let mut entries = loader.arrange(files, packs);
    let tools = loader.compile(&mut entries, &settings);
    loader.finish()?;
    let index = Index::new(&tools, settings.access.has_agents());
    loader.find_hidden(&entries, &tools, &index);
    loader.finish()?;
    Ok(Policies {
        index,
        tools,
        cases: if sources.is_empty() {
            OnceLock::new()
        } else {
            cases.into()
        },
        blocks_unmatched: settings.unmatched == Some(Unmatched::Block),
        observes: settings.mode == Some(Mode::Observe),
        access: settings.access,
    })
}

pub(super) fn bundled_cases() -> Vec<Case> {
    let packs = source::packs().into_iter();
    let packs: Vec<Source> = packs.map(|(name, text)| Source::pack(name, text)).collect();
    let mut loader = Loader::default();
    let files = loader.parse(&packs);
    loader.cases(&files)
}

/// The top-level fields of all files together.
#[derive(Default)]
struct Settings {
    packs: HashSet<String>,
    unmatched: Option<Unmatched>,
    mode: Option<Mode>,
    access: Access,
}

impl Settings {
    fn add(&mut self, file: &spec::File) -> Checked<()> {
        let known: Vec<&str> = source::packs()
            .iter()
            .map(|(name, _)| *name)
            .chain(["all"])
            .collect();
        for (index, name) in file.packs.iter().enumerate() {
            let name = name.to_ascii_lowercase();
            if !known.contains(&&*name) {
                return Err(Fault::unknown("pack", &name, &known).at(index).at("use"));
            }
            self.packs.insert(name);
        }
        agree(&mut self.unmatched, file.unmatched).at("unmatched")?;
        agree(&mut self.mode, file.mode).at("mode")?;
        self.access.add(file)
    }

    fn uses(&self, pack: &str) -> bool {
        self.packs.contains(pack) || self.packs.contains("all")
    }
}

fn agree<T: Copy + PartialEq>(setting: &mut Option<T>, new: Option<T>) -> Checked<()> {
    require(
        new.is_none_or(|new| *setting.get_or_insert(new) == new),
        "another file gives this another value, and it holds for all of them",
        "set it in one file only",
    )
}

/// A tool's tree, and the place to blame for its faults.
struct Entry<'a> {
    source: &'a Source,
    index: usize,
    tree: Value,
    origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Local,
    Pack,
    Amended,
}

type Files<'a> = Vec<(&'a Source, spec::File)>;

#[derive(Default)]
struct Loader {
    errors: Vec<LoadError>,
}

impl Loader {
    fn note<T>(&mut self, source: &Source, result: Checked<T>) -> Option<T> {
        // Finding a line means reading the file again, so the list is bounded.
        let note = |fault| match self.errors.len() {
            MAX_ERRORS.. => {}
            _ => self.errors.push(source.locate(fault)),
        };
        result.map_err(note).ok()
    }

    fn finish(&mut self) -> Result<(), LoadErrors> {
        self.errors
            .sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        match self.errors.is_empty() {
            true => Ok(()),
            false => Err(LoadErrors(std::mem::take(&mut self.errors))),
        }
    }

    fn parse<'a>(&mut self, sources: &'a [Source]) -> Files<'a> {
        let mut files = Vec::new();
        for source in sources {
            match yaml::read(&source.name, &source.text) {
                Ok(tree) => files.extend(
                    self.note(source, read_file(&tree))
                        .map(|file| (source, file)),
                ),
                Err(error) => self.errors.push(*error),
            }
        }
        files
    }

    fn cases(&mut self, files: &Files) -> Vec<Case> {
        let mut cases = Vec::new();
        for (source, file) in files {
            for (index, case) in file.cases.iter().enumerate() {
                let case = Case::read(case, &source.name).at(index).at("cases");
                cases.extend(self.note(source, case));
            }
        }
        cases
    }

    /// Local tools, then the packs'. An amended tool keeps its place in its pack.
    fn arrange<'a>(&mut self, files: Files<'a>, packs: Files<'a>) -> Vec<Entry<'a>> {
        let entries = |files: Files<'a>, origin| {
            files.into_iter().flat_map(move |(source, file)| {
                let tools = file.tools.into_iter().enumerate();
                tools.map(move |(index, tree)| Entry {
                    source,
                    index,
                    tree,
                    origin,
                })
            })
        };
        let mut bundled: Vec<Entry> = entries(packs, Origin::Pack).collect();
        let mut local = Vec::new();
        for entry in entries(files, Origin::Local) {
            let is_namesake = |other: &&mut Entry| {
                other.origin == Origin::Pack && other.tree["name"] == entry.tree["name"]
            };
            if let Some(tool) = bundled.iter_mut().find(is_namesake) {
                amend::amend(&mut tool.tree, entry.tree);
                (tool.source, tool.index, tool.origin) =
                    (entry.source, entry.index, Origin::Amended);
            } else if let (Some(name), None, None) = (
                entry.tree["name"].as_str(),
                entry.tree.get("match"),
                entry.tree.get("class"),
            ) {
                let names: Vec<&str> = bundled
                    .iter()
                    .filter_map(|e| e.tree["name"].as_str())
                    .collect();
                self.note::<()>(
                    entry.source,
                    Err(nothing_to_amend(name, &names).at(entry.index).at("tools")),
                );
            } else {
                local.push(entry);
            }
        }
        local.extend(bundled);
        local
    }

    fn compile(&mut self, entries: &mut [Entry], settings: &Settings) -> Vec<Arc<Tool>> {
        let mut compiler = Compiler::new(settings.access.has_approvers(), settings.mode);
        let mut names = HashMap::new();
        let mut tools = Vec::new();
        for entry in entries {
            amend::drop_removed(&mut entry.tree);
            let compiled = compiler
                .tool(&entry.tree, entry.origin == Origin::Pack)
                .and_then(|tool| {
                    let Some(other) = names.insert(tool.name.clone(), entry.source) else {
                        return Ok(Arc::new(tool));
                    };
                    let message = format!("`{}` is also defined in {}", tool.name, other.name);
                    Err(Fault::new(message, "give each tool a name of its own").at("name"))
                });
            tools.extend(self.note(entry.source, compiled.at(entry.index).at("tools")));
        }
        tools
    }

    /// A local tool may hide a pack's on purpose. But if one that was written or amended here is
    /// hidden, its author counts on protection that is not there.
    fn find_hidden(&mut self, entries: &[Entry], tools: &[Arc<Tool>], index: &Index) {
        for (position, (entry, tool)) in entries.iter().zip(tools).enumerate() {
            if entry.origin != Origin::Pack
                && let Some(first) = index.hider(tools, position)
                && (tool.is_guarded()
                    || first.resends_blindly() && !tool.resends_blindly()
                    || tool.matcher.covers(&first.matcher))
            {
                let message = format!(
                    "it can never match, since `{}` takes the same requests first",
                    first.name
                );
                let fault = Fault::new(
                    message,
                    "put the narrower tool first, or tell them apart with `match.when`",
                );
                self.note::<()>(
                    entry.source,
                    Err(fault.at("match").at(entry.index).at("tools")),
                );
            }
        }
    }
}

fn read_file(tree: &Value) -> Checked<spec::File> {
    let remedy = "start the file with `version: 1`";
    require(
        tree.get("version").is_some(),
        "`version` is missing",
        remedy,
    )?;
    let file: spec::File = typed::read(tree)?;
    require(file.version == 1, "this build reads version 1 only", remedy).at("version")?;
    Ok(file)
}

fn nothing_to_amend(name: &str, names: &[&str]) -> Fault {
    let remedy = match nearest(name, names) {
        Some(near) if near == name => "amend a pack's tool in one entry only".to_owned(),
        Some(near) => format!("did you mean `{near}`?"),
        None => "add `match` and `class`, or name the pack in `use`".to_owned(),
    };
    let message =
        format!("`{name}` has no `match` or `class`, and there is no pack's tool for it to amend");
    Fault::new(message, remedy).at("name")
}

const MAX_ERRORS: usize = 50;
