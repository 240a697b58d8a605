//! Output whose reader may stop reading. A thread of its own does the waiting.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

/// A reader that takes nothing for this long is not waited for, until it takes something again.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);
/// The most bytes that wait for the reader. What comes beyond this is dropped, and counted.
const MOST_BACKLOG: usize = 8 << 20;
/// The bytes that a waiting text costs beside its own. For a short line that is the greater part.
const OVERHEAD: usize = 48;

/// The process's standard error.
pub static STDERR: LazyLock<Sink> = LazyLock::new(|| Sink::start(|| Ok(io::stderr())));

/// A queue of texts that a thread writes out, so that a stalled reader cannot hold up the run.
#[derive(Clone, Default)]
pub struct Sink {
    state: Arc<Mutex<State>>,
    changed: Arc<Condvar>,
}

#[derive(Default)]
struct State {
    /// A text stays at the front while it is being written.
    backlog: VecDeque<Arc<str>>,
    bytes: usize,
    /// Counts whatever the thread has got done, the opening too.
    progress: u64,
    /// The `progress` at which a flush last waited. While that stands, the reader has stalled.
    stalled_at: Option<u64>,
    dropped_lines: usize,
    error: Option<String>,
}

impl Sink {
    /// Starts the thread, which calls `open`. Opening can wait for a reader too, as with a FIFO.
    pub fn start<W: Write>(open: impl FnOnce() -> io::Result<W> + Send + 'static) -> Self {
        let sink = Self::default();
        let writer = sink.clone();
        if let Err(error) = thread::Builder::new().spawn(move || writer.serve(open())) {
            sink.state().error = Some(error.to_string());
        }
        sink
    }

    /// Queues a text, and never waits. The text is written whole, in one call, or not at all.
    pub fn put(&self, text: &str) {
        if text.is_empty() {
            return;
        }
        let mut state = self.state();
        if state.bytes > MOST_BACKLOG {
            state.dropped_lines += text.lines().count();
        } else {
            state.bytes += text.len() + OVERHEAD;
            state.backlog.push_back(text.into());
            self.changed.notify_all();
        }
    }

    /// Returns when all so far is written, or when the reader has stopped.
    pub fn flush(&self) {
        let mut state = self.state();
        while (state.progress == 0 || !state.backlog.is_empty())
            && state.stalled_at != Some(state.progress)
        {
            let before = state.progress;
            let is_stalled = |state: &mut State| state.progress == before;
            let waited = self.changed.wait_timeout_while(state, STALL_TIMEOUT, is_stalled);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            state.stalled_at = Some(before);
        }
    }

    /// How many lines have been dropped, or are still waiting for the reader.
    pub fn unwritten_lines(&self) -> usize {
        let state = self.state();
        state.dropped_lines + state.backlog.iter().map(|text| text.lines().count()).sum::<usize>()
    }

    /// The first failure to open or write.
    pub fn error(&self) -> Option<String> {
        self.state().error.clone()
    }

    /// The thread's loop, which writes each queued text in turn.
    fn serve(&self, mut out: io::Result<impl Write>) {
        let mut state = self.state();
        state.error = out.as_ref().err().map(ToString::to_string);
        loop {
            state.progress += 1;
            self.changed.notify_all();
            let waited = self.changed.wait_while(state, |state| state.backlog.is_empty());
            state = waited.unwrap_or_else(PoisonError::into_inner);
            let text = state.backlog.front().cloned().unwrap_or_default();
            drop(state);
            let written =
                out.as_mut().map(|out| out.write_all(text.as_bytes()).and_then(|()| out.flush()));
            state = self.state();
            state.backlog.pop_front();
            state.bytes -= text.len() + OVERHEAD;
            if let Ok(Err(error)) = written {
                state.error.get_or_insert(error.to_string());
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_reader_that_comes_back_gets_whole_lines_in_order_and_the_rest_is_counted() {
        let (mut reader, writer) = io::pipe().unwrap();
        let sink = Sink::start(|| Ok(writer));
        let line = |at: usize| format!("{at:01023}\n");
        let all = MOST_BACKLOG / 1024 * 2;
        (0..all).for_each(|at| sink.put(&line(at)));
        sink.flush();
        let kept = all - sink.state().dropped_lines;
        assert!(kept < all && sink.unwritten_lines() > all - kept);

        let mut text = vec![0; kept * 1024];
        reader.read_exact(&mut text).unwrap();
        let lines: Vec<_> = str::from_utf8(&text).unwrap().lines().collect();
        assert!(lines.is_sorted() && lines.iter().all(|it| it.len() == 1023));
    }

    #[test]
    fn empty_and_tiny_texts_do_not_pile_up_beyond_the_limit() {
        // No thread serves this one, as if its reader had stopped.
        let sink = Sink::default();
        for _ in 0..MOST_BACKLOG / 16 {
            sink.put("");
            sink.put("\n");
        }
        assert!(sink.state().backlog.len() <= MOST_BACKLOG / OVERHEAD);
    }

    #[test]
    fn a_failure_to_open_is_known_after_a_flush() {
        let sink = Sink::start(|| Err::<Vec<u8>, _>(io::Error::other("no such file")));
        sink.flush();
        assert_eq!(sink.error().as_deref(), Some("no such file"));
    }
}
