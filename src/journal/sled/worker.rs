//! The writer's thread. With a pool instead, each thread would keep a heap of sled's pages.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use tokio::sync::oneshot;

use super::disk::damaged;
use super::writer::Writer;
use crate::journal::Error;

type Work = Box<dyn FnOnce(&mut Writer) + Send>;

pub(super) struct Worker {
    /// `None` asks it to end.
    queue: mpsc::Sender<Option<Work>>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    /// `open` runs on the thread too, so that writing reuses the memory that recovery took.
    pub fn start<T: Send + 'static>(
        open: impl FnOnce() -> anyhow::Result<(Writer, T)> + Send + 'static,
    ) -> anyhow::Result<(Self, T)> {
        let (queue, waiting) = mpsc::channel::<Option<Work>>();
        let (report, opened) = mpsc::channel();
        let work = move || match open() {
            Ok((mut writer, value)) => {
                let _ = report.send(Ok(value));
                while let Ok(Some(work)) = waiting.recv() {
                    work(&mut writer);
                    // After the reply, which it must not delay. The disk keeps any failure.
                    let _ = writer.spill();
                }
            }
            Err(error) => drop(report.send(Err(error))),
        };
        let thread = Some(thread::Builder::new().name("journal".into()).spawn(work)?);
        // sled panics on some kinds of damage.
        let value = opened
            .recv()
            .map_err(|_| damaged("sled cannot read it"))??;
        Ok((Self { queue, thread }, value))
    }

    /// Work is done in the order in which it is given, even if this future is dropped.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Writer) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (done, result) = oneshot::channel();
        let _ = self
            .queue
            .send(Some(Box::new(|writer| drop(done.send(work(writer))))));
        result.await.unwrap_or_else(|_| Err(stopped()))
    }

    pub fn health(&self) -> Result<(), Error> {
        match self.thread.as_ref().is_some_and(JoinHandle::is_finished) {
            true => Err(stopped()),
            false => Ok(()),
        }
    }
}

/// Waits, so that sled's lock is free once the journal is gone.
impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.queue.send(None);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn stopped() -> Error {
    Error::from_cause("its writer has stopped: restart Onceward")
}
