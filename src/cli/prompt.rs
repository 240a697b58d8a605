//! The prompt at which a person confirms a run, by typing the cluster's name.

use std::io::{self, BufRead, IsTerminal, Read};
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::output::note;
use crate::cluster::{Identity, TargetError};
use crate::ops::Error;

/// How long to wait for an answer from a pipe. A job's input can be open with nobody behind it.
const PIPE_TIMEOUT: Duration = Duration::from_secs(3);
const LONGEST_ANSWER: u64 = 1024;

pub async fn confirm(Identity { cluster, region, account }: &Identity) -> Result<(), Error> {
    let is_terminal = io::stdin().is_terminal();
    if is_terminal {
        note(&format!(
            "In account {account}, {region}. Type the cluster's name, {cluster}, to go on: "
        ));
    }
    let answer = spawn_blocking(|| io::stdin().lock().take(LONGEST_ANSWER).lines().next()?.ok());
    let answer = if is_terminal {
        answer.await.ok()
    } else {
        timeout(PIPE_TIMEOUT, answer).await.ok().and_then(Result::ok)
    };
    let message = match answer.flatten() {
        Some(answer) if answer.trim() == cluster.as_str() => return Ok(()),
        Some(_) => "the answer is not the cluster's name",
        None => "no confirmation was given",
    };
    let help = format!("type {cluster} at the prompt, or pass --yes");
    Err(TargetError::refused(message, help).into())
}
