//! The process that keeps a proxy for as long as some `run` holds a lease on it.
//!
//! It belongs to no terminal and to no `run`, so that none of them ending can cut off the others.
//! A lease is a connection to its socket, which the kernel closes however the holder dies. Down
//! each lease go the proxy's log lines, and an empty line once the proxy can be used.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use std::{env, io};

use anyhow::Context;
use bytes::Bytes;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::OwnedWriteHalf;
use tokio::net::{UnixListener, UnixStream};
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::agent::is_setting;
use crate::state::State;

/// Runs `serve` with `flags` until the last lease has ended. Standard input is the first lease.
pub fn keep(state: &State, flags: &[OsString]) -> anyhow::Result<()> {
    close_inherited(flags);
    rustix::process::setsid()?;
    let first = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    first.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let socket = state.path(SOCKET);
        let _ = fs::remove_file(&socket);
        let listener = at_socket(state, |path| UnixListener::bind(path))
            .with_context(|| format!("cannot listen on {}", socket.display()))?;
        fs::set_permissions(&socket, Permissions::from_mode(0o600))?;

        let mut leases = Leases::default();
        leases.add(UnixStream::from_std(first)?);
        let served = serve(state, flags, &listener, &mut leases).await;
        // While we still listen, so that this cannot remove a successor's socket.
        let _ = fs::remove_file(&socket);
        drop(listener);
        leases.flush().await;
        served
    })
}

/// A pipe or a lock of the first `run` would otherwise be held until the last has ended. This must
/// come before the process opens anything of its own. A descriptor that a setting names, as
/// `--secret-file <(…)` does, is meant for the proxy and stays.
fn close_inherited(flags: &[OsString]) {
    let variables = env::vars_os().filter(|(name, _)| is_setting(name));
    let settings = variables.map(|(_, value)| value).chain(flags.to_vec());
    let settings: String = settings.map(|it| format!("{},", it.display())).collect();
    let entries = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> = entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    for fd in open {
        if fd > 2 && !settings.contains(&format!("/fd/{fd},")) {
            // The listing's own is among them, and is closed already.
            let _ = nix::unistd::close(fd);
        }
    }
}

async fn serve(
    state: &State,
    flags: &[OsString],
    listener: &UnixListener,
    leases: &mut Leases,
) -> anyhow::Result<()> {
    let mut proxy = Command::new(env::current_exe()?)
        .args(["serve", "--supervised"])
        .args(flags)
        .env("ONCEWARD_STATE", state.root())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    // The proxy drains when this closes, and so also if we are killed.
    let mut lifeline = proxy.stdin.take();
    let mut announcement = proxy.stdout.take().context("no pipe")?;
    let mut log = BufReader::new(proxy.stderr.take().context("no pipe")?).split(b'\n');
    let mut starting = true;

    loop {
        tokio::select! {
            byte = announcement.read_u8(), if starting => {
                starting = false;
                if byte.is_ok() {
                    leases.send(READY);
                }
            }
            line = log.next_segment() => match line? {
                Some(line) if line.is_empty() => {}
                Some(line) => leases.send([&line, &b"\n"[..]].concat().into()),
                None => break,
            },
            // One who comes during the drain waits in the backlog until we are gone.
            Ok((stream, _)) = listener.accept(), if !starting && lifeline.is_some() => {
                let _ = leases.add(stream).try_send(READY);
            }
            Some(Ok(ended)) = leases.held.join_next() => match leases.held.is_empty() {
                // The last holder still hears the drain, and can wait for its end.
                true => drop(lifeline.take()),
                false => leases.queues.retain(|queue| !queue.same_channel(&ended)),
            },
        }
    }
    proxy.wait().await?;
    Ok(())
}

#[derive(Default)]
struct Leases {
    /// Each ends when its holder lets go.
    held: JoinSet<mpsc::Sender<Bytes>>,
    queues: Vec<mpsc::Sender<Bytes>>,
    writers: tokio_util::task::TaskTracker,
}

impl Leases {
    fn add(&mut self, stream: UnixStream) -> mpsc::Sender<Bytes> {
        let (mut reader, writer) = stream.into_split();
        let (queue, lines) = mpsc::channel(BACKLOG_LINES);
        self.queues.push(queue.clone());
        self.writers.spawn(write(lines, writer));
        let own = queue.clone();
        self.held.spawn(async move {
            let _ = reader.read_u8().await;
            own
        });
        queue
    }

    /// A holder that does not read, as after Ctrl-Z, loses lines rather than stall the proxy.
    fn send(&self, line: Bytes) {
        for queue in &self.queues {
            let _ = queue.try_send(line.clone());
        }
    }

    async fn flush(self) {
        drop((self.held, self.queues));
        self.writers.close();
        let _ = tokio::time::timeout(Duration::from_secs(5), self.writers.wait()).await;
    }
}

async fn write(mut lines: mpsc::Receiver<Bytes>, mut writer: OwnedWriteHalf) {
    while let Some(line) = lines.recv().await
        && writer.write_all(&line).await.is_ok()
    {}
}

/// A socket's path may have about 100 bytes. On Linux, a longer one is reached through its folder.
pub(super) fn at_socket<T>(state: &State, open: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = state.path(SOCKET);
    if SocketAddr::from_pathname(&path).is_ok() || !cfg!(target_os = "linux") {
        return open(&path);
    }
    let folder = File::open(state.root())?;
    open(Path::new(&format!(
        "/proc/self/fd/{}/{SOCKET}",
        folder.as_raw_fd()
    )))
}

const SOCKET: &str = "run.sock";
const READY: Bytes = Bytes::from_static(b"\n");
const BACKLOG_LINES: usize = 10_000;
