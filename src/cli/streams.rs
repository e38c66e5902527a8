//! A command's input and output.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, ensure};

/// The text of a file, or of standard input for `-`, without a byte-order mark. `limit` is in bytes.
pub fn read(path: &Path, limit: usize) -> anyhow::Result<String> {
    let input: Box<dyn Read> = match path == "-" {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(path)?),
    };
    let mut bytes = Vec::new();
    input.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= limit,
        "it is larger than {} MiB",
        limit >> 20
    );
    let mut text = String::from_utf8(bytes).context("it is not saved as UTF-8")?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

/// What an error calls the input that [`read`] was given.
pub fn name(path: &Path) -> String {
    match path == "-" {
        true => "standard input".to_owned(),
        false => path.display().to_string(),
    }
}

/// Gives `code` once the output is written. A reader such as `head` that has had enough is no
/// failure, and must not change the code either.
pub fn finish(
    written: Result<(), impl Into<anyhow::Error>>,
    code: ExitCode,
) -> anyhow::Result<ExitCode> {
    let is_closed = |error: &anyhow::Error| {
        error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe)
    };
    match written.map_err(Into::into) {
        Err(error) if !is_closed(&error) => Err(error),
        _ => Ok(code),
    }
}
