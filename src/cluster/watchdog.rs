//! A second process that starts a plan's program, and ends it even if lastout is killed.
//!
//! It is this same binary, since a runner may have no shell and no `PATH`. Its standard input is a
//! socket to lastout, which the kernel closes however lastout ends. lastout sends two lines: the
//! folder to remove at the end, and an empty one once that folder is ready for the program.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs, thread};

use serde::{Deserialize, Serialize};

use super::process_tree::{BETWEEN_POLLS, ProcessTree};

const FLAG: &str = "--as-watchdog";

/// What the watchdog tells lastout, as one line of JSON each.
#[derive(Serialize, Deserialize)]
pub(super) enum News {
    /// The program runs, and leads the process group of this id.
    Started(i32),
    /// The program has ended with this status, as `wait` gives it.
    Ended(i32),
    /// The program could not be started, for this reason.
    Failed(String),
}

/// The command that starts a watchdog, and lastout's end of the socket. The caller adds the program
/// and its arguments. The program inherits the command's environment and output.
pub(super) fn command(folder: &Path) -> io::Result<(Command, UnixStream)> {
    let (mut ours, theirs) = UnixStream::pair()?;
    writeln!(ours, "{}", serde_json::to_string(folder)?)?;
    // This link still works after an upgrade has replaced the file under a long `watch`.
    let link = Path::new("/proc/self/exe");
    let mut command = Command::new(if link.exists() { link.into() } else { env::current_exe()? });
    // With a name and a group of its own, it survives a kill that is aimed at lastout's.
    command.arg0("watchdog").arg(FLAG).process_group(0).stdin(OwnedFd::from(theirs));
    Ok((command, ours))
}

/// Serves as the watchdog of a plan's program, if lastout has started this process as one.
/// Otherwise it returns `None` at once.
#[must_use]
pub fn watchdog() -> Option<ExitCode> {
    let mut words = env::args_os().skip(1);
    if words.next()? != FLAG {
        return None;
    }
    let program = words.next()?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().ok()?);
    // Whoever types the flag has no socket there, and gets the usual error for an unknown flag.
    socket.local_addr().ok()?;
    Some(serve(&socket, program, words).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn serve(
    socket: &UnixStream,
    program: OsString,
    arguments: impl Iterator<Item = OsString>,
) -> io::Result<()> {
    let mut orders = BufReader::new(socket.try_clone()?).lines();
    let folder: PathBuf = serde_json::from_str(&orders.next().transpose()?.unwrap_or_default())?;
    if let Some(Ok(_)) = orders.next() {
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::null());
        if let Err(error) = guard(&mut command, socket, move || drop(orders.next())) {
            tell(socket, &News::Failed(error.to_string()));
        }
    }
    fs::remove_dir_all(folder)
}

/// Runs the program, and returns when nothing of it is left. `hang_up` blocks until lastout closes
/// the socket, and the program is then ended.
fn guard(
    command: &mut Command,
    socket: &UnixStream,
    hang_up: impl FnOnce() + Send + 'static,
) -> io::Result<()> {
    let listener = thread::Builder::new().spawn(hang_up)?;
    let mut tree = ProcessTree::start(command)?;
    tell(socket, &News::Started(tree.id()));
    while !listener.is_finished() {
        let is_gone = tree.is_gone();
        if let Some(status) = tree.status.take() {
            tell(socket, &News::Ended(status));
        }
        if is_gone {
            return Ok(());
        }
        thread::sleep(BETWEEN_POLLS);
    }
    tree.end();
    Ok(())
}

/// Sends news to lastout. A failure means that lastout has gone, which the listener hears too.
fn tell(mut socket: &UnixStream, news: &News) {
    if let Ok(line) = serde_json::to_string(news) {
        let _ = writeln!(socket, "{line}");
    }
}
