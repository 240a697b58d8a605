//! Progress on standard error: a live line for each step on a terminal, plain lines elsewhere.
//!
//! It has a thread of its own, so that a slow reader cannot hold up a run.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::escape::line;
use crate::engine::{Event, Item, Outcome, Status};
use crate::sink::STDERR;

const HEARTBEAT: Duration = Duration::from_secs(10);
const NAMED_IN_HEARTBEAT: usize = 5;
const FLUSH_WITHIN: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Progress(Sender<Message>);

enum Message {
    Event(Event),
    Flush(Sender<()>),
}

impl Progress {
    pub fn start() -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        thread::Builder::new().spawn(move || Display::new().follow(&receiver))?;
        Ok(Self(sender))
    }

    pub fn show(&self, event: Event) {
        let _ = self.0.send(Message::Event(event));
    }

    /// Returns when all events so far are shown, so that other output does not mix with them.
    pub fn flush(&self) {
        let (sender, flushed) = mpsc::channel();
        let _ = self.0.send(Message::Flush(sender));
        let _ = flushed.recv_timeout(FLUSH_WITHIN);
        STDERR.flush();
    }
}

struct Display {
    started: Instant,
    bars: Option<MultiProgress>,
    running: BTreeMap<String, Running>,
    /// What has been said since the last heartbeat, and need not be said again yet.
    retries: BTreeSet<String>,
    blocked: BTreeSet<String>,
}

#[derive(Default)]
struct Running {
    bar: Option<ProgressBar>,
    outstanding: Vec<Item>,
    done: usize,
    awaited: Option<String>,
}

impl Display {
    fn new() -> Self {
        let bars = Some(MultiProgress::new())
            .filter(|bars| io::stderr().is_terminal() && !bars.is_hidden());
        Self {
            started: Instant::now(),
            bars,
            running: BTreeMap::new(),
            retries: BTreeSet::new(),
            blocked: BTreeSet::new(),
        }
    }

    fn follow(mut self, messages: &Receiver<Message>) {
        let mut next_beat = Instant::now() + HEARTBEAT;
        loop {
            match messages.recv_timeout(next_beat.saturating_duration_since(Instant::now())) {
                Ok(Message::Event(event)) => self.show(event),
                Ok(Message::Flush(flushed)) => {
                    self.blocked.clear();
                    drop(flushed);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if Instant::now() >= next_beat {
                self.beat();
                next_beat = Instant::now() + HEARTBEAT;
            }
        }
    }

    fn show(&mut self, event: Event) {
        match event {
            Event::Started { step } => {
                let bar = self.bars.as_ref().map(|bars| bars.add(spinner(&step)));
                if bar.is_none() {
                    self.say(&step, "started");
                }
                self.running.insert(step, Running { bar, ..Running::default() });
            }
            Event::Observed { step, outstanding, done, awaited } => {
                for item in outstanding.iter().filter(|item| item.status == Status::Blocked) {
                    if self.blocked.insert(format!("{step} {}", item.subject.id)) {
                        self.say(&step, &format!("{}: blocked: {}", item.subject.id, item.reason));
                    }
                }
                let running = self.running.entry(step).or_default();
                *running = Running { bar: running.bar.take(), outstanding, done, awaited };
                running
                    .bar
                    .iter()
                    .for_each(|bar| bar.set_message(line(&running.status(1).join("; "))));
            }
            Event::Acting { step, item } if self.bars.is_none() => {
                self.say(&step, &format!("{}: {}", item.subject.id, item.reason));
            }
            Event::Retrying { step, cause } if self.retries.insert(cause.clone()) => {
                self.say(&step, &format!("will retry: {cause}"));
            }
            Event::Warning { step, text } => self.say(&step, &format!("note: {text}")),
            Event::Ended(report) => {
                let bar = self.running.remove(&report.step).and_then(|running| running.bar);
                bar.iter().for_each(ProgressBar::finish_and_clear);
                let outcome = match report.outcome {
                    Outcome::Done => "done".to_owned(),
                    Outcome::Failed { cause } => format!("failed: {cause}"),
                    Outcome::Blocked { by } => format!("not run, because step {by} failed"),
                    Outcome::Stopped => "stopped".to_owned(),
                    Outcome::Waiting => "still waiting; the next pass takes it up".to_owned(),
                };
                self.say(&report.step, &outcome);
            }
            Event::Acting { .. }
            | Event::Retrying { .. }
            | Event::Writing { .. }
            | Event::Wrote { .. } => {}
        }
    }

    fn beat(&mut self) {
        self.retries.clear();
        for (step, running) in self.running.iter().filter(|(_, running)| running.bar.is_none()) {
            running.status(NAMED_IN_HEARTBEAT).iter().for_each(|status| self.say(step, status));
        }
    }

    fn say(&self, step: &str, text: &str) {
        let text = line(&format!("[{:6.1}s] {step}: {text}", self.started.elapsed().as_secs_f64()));
        // Progress that nobody can read is no reason to stop a teardown.
        match &self.bars {
            Some(bars) => drop(bars.println(text)),
            None => STDERR.put(&format!("{text}\n")),
        }
    }
}

impl Running {
    /// The counts, and then what it is waiting for.
    fn status(&self, most: usize) -> Vec<String> {
        let mut awaited: Vec<_> =
            self.outstanding.iter().filter(|item| item.status != Status::Blocked).collect();
        awaited.sort_by_key(|item| item.status);
        let awaited = awaited
            .into_iter()
            .take(most)
            .map(|item| format!("{}: {}", item.subject.id, item.reason));
        let also = self.awaited.iter().map(|it| format!("waiting for {it}"));
        [format!("{} done, {} left", self.done, self.outstanding.len())]
            .into_iter()
            .chain(awaited)
            .chain(also)
            .collect()
    }
}

fn spinner(step: &str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {prefix:.bold} {elapsed} {wide_msg}");
    let bar = ProgressBar::new_spinner()
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
    bar.enable_steady_tick(Duration::from_millis(120));
    bar.with_prefix(line(step))
}
