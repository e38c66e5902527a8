//! The files that an agent reads: the trust bundle and the shims.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::{self, PemObject};

use super::variables::{TRUST, WGETRC_VARIABLE};

/// Writes the bundle (the roots in use here, plus those in `ca_pem`), the shims and Wget's settings
/// into `dir`. All may read them, and no reader sees half a file.
pub fn install(dir: &Path, ca_pem: &str) -> anyhow::Result<()> {
    write_all(&path::absolute(dir)?, &bundle(ca_pem)?, &system_wgetrc())
}

/// Installs into a folder of `parent` that is named for its contents, so that agents started with
/// other roots, or by another version, do not overwrite each other's files.
pub fn install_under(parent: &Path, ca_pem: &str) -> anyhow::Result<PathBuf> {
    let (bundle, wgetrc) = (bundle(ca_pem)?, system_wgetrc());
    let digest = blake3::hash(
        [&bundle, &wgetrc, NODE_SHIM, PYTHON_SHIM]
            .concat()
            .as_bytes(),
    );
    let dir = parent.join(&digest.to_hex()[..12]);
    write_all(&dir, &bundle, &wgetrc)?;
    Ok(dir)
}

/// Wget's system settings, without what we added if they are already our copy.
fn system_wgetrc() -> String {
    let path = env::var_os(WGETRC_VARIABLE).unwrap_or_else(|| "/etc/wgetrc".into());
    let mut text = read_lossy(path);
    text.truncate(text.find(WGETRC_ADDITION).unwrap_or(text.len()));
    text
}

/// A file that cannot be read gave its client nothing either.
fn read_lossy(path: OsString) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn write_all(dir: &Path, bundle: &str, wgetrc: &str) -> anyhow::Result<()> {
    let write = || {
        for folder in [dir.to_owned(), dir.join(PYTHON_DIR)] {
            if !folder.is_dir() {
                fs::create_dir_all(&folder)?;
                fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
            }
        }
        replace(&dir.join(PYTHON_DIR), "sitecustomize.py", PYTHON_SHIM)?;
        replace(dir, NODE_FILE, NODE_SHIM)?;
        let roots = dir.join(BUNDLE_FILE);
        let wgetrc = format!("{wgetrc}{WGETRC_ADDITION}{}\n", roots.display());
        replace(dir, WGETRC_FILE, &wgetrc)?;
        replace(dir, BUNDLE_FILE, bundle)
    };
    write().with_context(|| format!("cannot write the agent's files in {}", dir.display()))
}

fn replace(dir: &Path, name: &str, text: &str) -> io::Result<()> {
    let path = dir.join(name);
    if fs::read(&path).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(text.as_bytes())?;
    let readable = Permissions::from_mode(0o644);
    file.as_file().set_permissions(readable)?;
    file.persist(path)?;
    Ok(())
}

/// The trust variables replace a client's roots, so the bundle must hold those too: the machine's,
/// and the ones that the variables named before we set them.
fn bundle(ca_pem: &str) -> anyhow::Result<String> {
    let mut roots = rustls_native_certs::load_native_certs().certs;
    if roots.is_empty() {
        roots.extend_from_slice(webpki_root_certs::TLS_SERVER_ROOT_CERTS);
    }
    let named: BTreeSet<_> = TRUST.iter().filter_map(env::var_os).collect();
    for text in named.into_iter().map(read_lossy) {
        roots.extend(certificates(&text).into_iter().flatten());
    }
    for ours in certificates(ca_pem) {
        roots.push(ours.context("a CA certificate is not PEM")?);
    }

    let distinct: BTreeSet<&[u8]> = roots.iter().map(AsRef::as_ref).collect();
    let mut text = String::new();
    for root in distinct {
        text.push_str("-----BEGIN CERTIFICATE-----\n");
        for line in root.chunks(48) {
            BASE64_STANDARD.encode_string(line, &mut text);
            text.push('\n');
        }
        text.push_str("-----END CERTIFICATE-----\n");
    }
    Ok(text)
}

/// A byte-order mark would hide the certificate that follows it. Joined files may have several.
fn certificates(text: &str) -> Vec<Result<CertificateDer<'static>, pem::Error>> {
    CertificateDer::pem_slice_iter(text.replace('\u{feff}', "").as_bytes()).collect()
}

/// The shims find the bundle by this name, beside themselves.
pub const BUNDLE_FILE: &str = "ca-bundle.pem";
pub const NODE_FILE: &str = "onceward.cjs";
pub const WGETRC_FILE: &str = "wgetrc";
pub const PYTHON_DIR: &str = "python";

const WGETRC_ADDITION: &str = "\n# Added by Onceward.\nca_certificate = ";
const NODE_SHIM: &str = include_str!("shims/onceward.cjs");
const PYTHON_SHIM: &str = include_str!("shims/sitecustomize.py");
