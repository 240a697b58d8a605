//! SIGINT and SIGTERM. They are heard on a thread of their own, so that nothing can delay them.

use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, process, thread};

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::failure::Error;
use crate::sink::STDERR;

/// To wind up and print the report. Only a reader that has stopped makes that take longer.
const GRACE: Duration = Duration::from_secs(6);

#[derive(Clone, Default)]
pub struct Signals {
    pub interrupt: CancellationToken,
    heard: Arc<OnceLock<(&'static str, u8)>>,
}

impl Signals {
    /// For the rest of the process's life.
    pub fn listen() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let (mut interrupts, mut terminations) = {
            let _inside = runtime.enter();
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
        };
        let signals = Self::default();
        let listener = signals.clone();
        thread::Builder::new().spawn(move || {
            let (name, exit_code) = runtime.block_on(async {
                tokio::select! {
                    _ = interrupts.recv() => ("SIGINT", 130),
                    _ = terminations.recv() => ("SIGTERM", 143),
                }
            });
            listener.hear(name, exit_code);
            thread::sleep(GRACE);
            STDERR.put(
                "lastout: ending without a whole result, since nobody reads standard output\n",
            );
            STDERR.flush();
            process::exit(exit_code.into())
        })?;
        Ok(signals)
    }

    pub fn hear(&self, name: &'static str, exit_code: u8) {
        self.heard.get_or_init(|| (name, exit_code));
        self.interrupt.cancel();
    }

    pub fn failure(&self) -> Option<Error> {
        self.heard.get().map(|&(name, exit_code)| Error::Interrupted { name, exit_code })
    }
}
