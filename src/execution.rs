//! The one async driver. It reads a matched request, performs what `operation` decides, and moves
//! the bytes. Each call runs in a task of its own, so a caller that hangs up cancels nothing.

mod assess;
mod attempt;
mod controls;
mod driver;
mod gather;
mod intake;
mod job;
mod limits;
mod line;
mod observe;
mod probe;
mod sweep;

use std::sync::Arc;

use arc_swap::ArcSwap;
use http::{HeaderValue, Response};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::assess::{Assessment, preview};
use self::limits::{Buffers, Meters};
pub use self::sweep::recover;
use crate::answer::Vault;
use crate::call::Keyring;
use crate::drain::Drain;
use crate::journal::Journal;
use crate::message::{Body, Target};
use crate::policy::Policies;
use crate::state::Secret;
use crate::upstream::Upstream;

pub struct Engine {
    policies: ArcSwap<Policies>,
    reloads: watch::Sender<()>,
    reload_error: Mutex<Option<String>>,
    journal: Journal,
    upstream: Upstream,
    keyring: Keyring,
    vault: Vault,
    meters: Meters,
    buffers: Buffers,
    max_body: usize,
    /// Each attempt holds a copy while it runs.
    attempts: ArcSwap<()>,
    drain: Drain,
}

/// Sizes, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Of one matched request's body.
    pub body: usize,
    /// Of one stored answer's body.
    pub answer: usize,
    /// Of all the matched requests' bodies that are held at once.
    pub buffered: usize,
}

/// What the proxy knows of the connection that a request came on.
pub struct Peer {
    /// `Proxy-Authorization`, from the request itself or from its tunnel's CONNECT.
    pub credentials: Option<HeaderValue>,
    /// Cancelled once the caller has closed its sending side.
    pub gone: CancellationToken,
}

pub enum Routed {
    Answered(Response<Body>),
    /// No tool has a say: the proxy forwards it.
    Unmatched(Box<http::Request<Body>>),
}

impl Engine {
    /// Also starts the sweeper, which runs until the drain begins.
    pub fn start(
        policies: Policies,
        journal: Journal,
        upstream: Upstream,
        secret: &Secret,
        limits: Limits,
        drain: Drain,
    ) -> anyhow::Result<Arc<Self>> {
        let engine = Arc::new(Self {
            policies: ArcSwap::from_pointee(policies),
            reloads: watch::Sender::default(),
            reload_error: Mutex::default(),
            journal,
            upstream,
            keyring: Keyring::new(secret),
            vault: Vault::new(secret, limits.answer)?,
            meters: Meters::default(),
            buffers: Buffers::new(limits.buffered),
            max_body: limits.body,
            attempts: ArcSwap::default(),
            drain,
        });
        engine.drain.spawn(engine.clone().sweep());
        Ok(engine)
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    pub fn upstream(&self) -> &Upstream {
        &self.upstream
    }

    pub fn policies(&self) -> Arc<Policies> {
        self.policies.load_full()
    }

    /// Puts a new set in force, or keeps the last good one and remembers why. A call that has
    /// begun keeps the set that it began with.
    pub fn reload(&self, loaded: Result<Policies, String>) {
        crate::telemetry::reloaded(loaded.is_ok());
        *self.reload_error.lock() = loaded.as_ref().err().cloned();
        if let Ok(policies) = loaded {
            self.policies.store(Arc::new(policies));
            self.reloads.send_replace(());
        }
    }

    pub fn reload_error(&self) -> Option<String> {
        self.reload_error.lock().clone()
    }

    /// Resolves once the attempts that are running now have ended.
    pub async fn writes_in_flight(&self) {
        let running = self.attempts.swap(Arc::default());
        while Arc::strong_count(&running) > 1 {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    }

    /// Changes whenever the policies do.
    pub fn reloads(&self) -> watch::Receiver<()> {
        self.reloads.subscribe()
    }

    /// Whether requests to this host and port must be read. Otherwise they are tunnelled.
    pub fn intercepts(&self, target: &Target) -> bool {
        // A refusal made at CONNECT is shown by no client, so it is made inside the tunnel.
        !self.admits_opaque() || self.policies.load().names(target)
    }

    /// Whether traffic that is not HTTP may pass.
    pub fn admits_opaque(&self) -> bool {
        !assess::blocks_unmatched(&self.policies.load())
    }
}
