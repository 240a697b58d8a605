//! The process tree of a `run` step's program, as the watchdog sees it.
//!
//! That is the program's process group. On Linux it is also whatever has left the group, as
//! `timeout` and daemons do.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::time::Duration;
use std::{fs, io, thread};

use rustix::process::{
    Pid, Signal, WaitOptions, getpgid, kill_process, kill_process_group, test_kill_process_group,
    wait,
};

pub(super) const BETWEEN_POLLS: Duration = Duration::from_millis(20);
/// Each signal gets this many polls, or two seconds, to work.
const POLLS: u32 = 100;

/// A running program, and every process that it has started.
pub(super) struct ProcessTree {
    leader: Pid,
    /// The program's own status, once `is_gone` has reaped it.
    pub status: Option<i32>,
}

impl ProcessTree {
    /// Starts the program in a process group of its own. The calling process must have no other
    /// child, since the tree reaps and ends them all.
    pub fn start(command: &mut Command) -> io::Result<Self> {
        // Orphans then come to this process, where they can still be found. A sandbox may refuse.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
        Ok(Self { leader: Pid::from_child(&command.process_group(0).spawn()?), status: None })
    }

    pub fn id(&self) -> i32 {
        self.leader.as_raw_nonzero().get()
    }

    /// Reaps the processes that have ended, and tells whether that was all of them.
    pub fn is_gone(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((id, status))) if id == self.leader => self.status = Some(status.as_raw()),
                Ok(Some(_)) => {}
                Ok(None) => return false,
                Err(_) => return test_kill_process_group(self.leader).is_err(),
            }
        }
    }

    /// Ends every process: with SIGTERM, and after two seconds with SIGKILL.
    pub fn end(mut self) {
        self.signal(Signal::TERM);
        for poll in 0..2 * POLLS {
            if self.is_gone() {
                return;
            }
            // SIGKILL is sent at each poll, since a stray may have forked after the last one.
            if poll >= POLLS {
                self.signal(Signal::KILL);
            }
            thread::sleep(BETWEEN_POLLS);
        }
    }

    fn signal(&self, signal: Signal) {
        let is_stray = |id: &Pid| getpgid(Some(*id)).is_ok_and(|group| group != self.leader);
        let strays: Vec<_> = descendants().into_iter().filter(is_stray).collect();
        let _ = kill_process_group(self.leader, signal);
        for stray in strays {
            let _ = kill_process(stray, signal);
        }
    }
}

/// The descendants of this process. There are none to be found without `/proc`.
fn descendants() -> Vec<Pid> {
    let own_id = process::id();
    // The `/proc` of another PID namespace would give the numbers of strangers.
    if !fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == &*own_id.to_string()) {
        return Vec::new();
    }
    let mut children = BTreeMap::<u32, Vec<u32>>::new();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    for id in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        if let Some(parent) = parent_of(id) {
            children.entry(parent).or_default().push(id);
        }
    }
    let (mut found, mut parents) = (Vec::new(), vec![own_id]);
    while let Some(parent) = parents.pop() {
        let ids = children.remove(&parent).unwrap_or_default();
        found.extend(ids.iter().filter_map(|id| Pid::from_raw((*id).try_into().ok()?)));
        parents.extend(ids);
    }
    found
}

fn parent_of(id: u32) -> Option<u32> {
    let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
    // The name may hold anything. The state and the parent follow its closing bracket.
    String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
}
