//! The thread that owns a [`Timeline`]: ptrace binds a tracee to the thread that attached to it.

use std::io;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use raconteur_core::model::Tick;
use raconteur_core::timeline::Timeline;
use raconteur_core::trace::{StreamId, Trace};
use raconteur_core::{Error, Result};

use super::error::{EngineError, IoContext};
use super::replay::Replayer;
use super::rr::RrReplay;

type Job = Box<dyn FnOnce(&mut dyn Timeline) + Send>;

enum Message {
    Job(Job),
    Stop,
}

/// Owns the thread. Dropping it finishes the jobs that were sent, and ends the replay.
pub struct Worker {
    jobs: Jobs,
    thread: Option<JoinHandle<()>>,
}

/// Sends jobs to a [`Worker`], which runs them in order.
#[derive(Clone)]
pub struct Jobs(mpsc::Sender<Message>);

impl Worker {
    /// With it comes a way to wait until the replay is open. If it does not open, every job fails.
    pub fn start(
        trace: Trace,
        stream: StreamId,
        near: Tick,
    ) -> Result<(Worker, impl FnOnce() -> Result<()>)> {
        let (sender, messages) = mpsc::channel();
        let (report, opened) = mpsc::channel();
        let work = move || match open(&trace, stream, near) {
            Ok(mut replayer) => {
                let _ = report.send(Ok(()));
                while let Ok(Message::Job(job)) = messages.recv() {
                    job(&mut *replayer);
                }
            }
            Err(error) => drop(report.send(Err(error))),
        };
        let thread = thread::Builder::new().name("replay".into()).spawn(work).doing("start the replay")?;
        let worker = Worker { jobs: Jobs(sender), thread: Some(thread) };
        Ok((worker, move || opened.recv().map_err(|_| ended())?))
    }

    pub fn jobs(&self) -> &Jobs {
        &self.jobs
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.jobs.0.send(Message::Stop);
        // A job may hold the last handle, and a thread cannot wait for itself.
        if let Some(thread) = self.thread.take().filter(|own| own.thread().id() != thread::current().id()) {
            let _ = thread.join();
        }
    }
}

impl Jobs {
    /// Queues a job. If the worker has ended, the job is dropped.
    pub fn send(&self, job: impl FnOnce(&mut dyn Timeline) + Send + 'static) {
        let _ = self.0.send(Message::Job(Box::new(job)));
    }

    /// Runs a job and waits for its answer.
    pub fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut dyn Timeline) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = mpsc::channel();
        self.send(move |replayer| drop(reply.send(job(replayer))));
        answer.recv().map_err(|_| ended())?
    }
}

/// The error for a job that will never be answered.
pub fn ended() -> Error {
    let source = io::Error::other("its thread has ended; open the trace again");
    EngineError::System { action: "reach the replay", source }.into()
}

fn open(trace: &Trace, stream: StreamId, near: Tick) -> Result<Box<dyn Timeline>> {
    Ok(match trace.is_by_rr() {
        true => Box::new(RrReplay::open(trace, stream)?),
        false => Box::new(Replayer::open(trace, stream, near)?),
    })
}
