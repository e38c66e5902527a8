//! `onceward journal export` and `import`.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

use super::flags::StorageArgs;
use crate::journal::Journal;
use crate::state::State;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Write every record as JSON Lines. A sled journal's proxy must be stopped
    Export(Transfer),
    /// Add the records of an export, which must have been made under the same secret
    Import(Transfer),
}

#[derive(clap::Args)]
struct Transfer {
    /// The export, or - for standard output or input
    #[arg(default_value = "-")]
    file: PathBuf,
    #[command(flatten)]
    storage: StorageArgs,
    /// Further roots to trust for PostgreSQL, in PEM
    #[arg(
        long,
        env = "ONCEWARD_UPSTREAM_CA",
        value_name = "FILE",
        value_delimiter = ','
    )]
    upstream_ca: Vec<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (Verb::Export(transfer) | Verb::Import(transfer)) = &args.verb;
    let storage = transfer.storage.storage(Duration::MAX)?;
    let state = State::locate(storage.state.clone())?;
    let file = Some(transfer.file.as_path()).filter(|file| *file != Path::new("-"));
    match args.verb {
        // An empty export from a mistyped folder would pass for a backup.
        Verb::Export(_) => ensure!(
            storage.postgres.is_some() || state.path("journal").exists(),
            "there is no journal in {}: check --state",
            state.root().display()
        ),
        Verb::Import(_) => ensure!(
            storage.secret_file.is_some() || state.has_secret(),
            "an import needs the secret that the export was made under: copy its `secret` file into {}, or pass --secret-file",
            state.root().display()
        ),
    }
    let (_, _, journal) = storage.open(&transfer.upstream_ca).await?;
    let (verb, records) = match args.verb {
        Verb::Export(_) => ("exported", export(&journal, file).await),
        Verb::Import(_) => ("imported", import(&journal, file).await),
    };
    journal.close().await;
    eprintln!("{verb} {} records", records?);
    Ok(ExitCode::SUCCESS)
}

async fn export(journal: &Journal, file: Option<&Path>) -> anyhow::Result<u64> {
    let Some(path) = file else {
        return journal.export(io::stdout().lock(), progress()).await;
    };
    let cannot = || format!("cannot write {}", path.display());
    // Beside its place, so that a failed export does not replace a good one.
    let folder = std::path::absolute(path)?
        .parent()
        .map(Path::to_owned)
        .with_context(cannot)?;
    let draft = tempfile::NamedTempFile::new_in(folder).with_context(cannot)?;
    let records = journal.export(draft.as_file(), progress()).await?;
    draft.as_file().sync_all().with_context(cannot)?;
    draft.persist(path).with_context(cannot)?;
    Ok(records)
}

async fn import(journal: &Journal, file: Option<&Path>) -> anyhow::Result<u64> {
    let Some(path) = file else {
        return journal.import(io::stdin().lock(), progress()).await;
    };
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    journal.import(BufReader::new(file), progress()).await
}

fn progress() -> impl FnMut(u64) {
    let (mut shown, end) = (
        Instant::now(),
        if io::stderr().is_terminal() {
            '\r'
        } else {
            '\n'
        },
    );
    move |records| {
        if shown.elapsed() >= Duration::from_secs(1) {
            shown = Instant::now();
            eprint!("{records} records…{end}");
        }
    }
}
