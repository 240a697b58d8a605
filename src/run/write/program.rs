//! Runs a plan's own program, and words its failure by its last lines.

use std::collections::VecDeque;
use std::fmt::Write;

use crate::cluster::{Launch, Target};
use crate::engine::{Call, Fault, announced, relay};
use crate::words::command_line;

const LAST_LINES: usize = 5;
/// Of each of those, in characters.
const QUOTED: usize = 200;

#[derive(Debug, Hash)]
pub struct Program {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Likewise. It exits 0 if the command's work is done, and is trusted to change nothing.
    pub check: Option<Vec<String>>,
}

impl Program {
    /// Whether its check has passed.
    pub async fn is_done(&self, target: &Target) -> Result<bool, Fault> {
        let Some(check) = &self.check else { return Ok(false) };
        Ok(failure_of(check, target).await?.is_none())
    }

    /// A failure spends one of the step's `retries`.
    pub(in crate::run) async fn run(&self, target: &Target) -> Result<(), Fault> {
        let run = async {
            if let Some(failure) = failure_of(&self.command, target).await? {
                return Err(Fault::transient(failure));
            }
            let Some(check) = &self.check else { return Ok(()) };
            let unconfirmed = |it| {
                Fault::transient(format!("the command has ended well, but its check has not: {it}"))
            };
            failure_of(check, target).await?.map_or(Ok(()), |it| Err(unconfirmed(it)))
        };
        announced(&Call::on("run", command_line(&self.command)), run).await
    }
}

/// `None` if it exits 0. It is an error if it cannot be started at all.
async fn failure_of(words: &[String], target: &Target) -> Result<Option<String>, Fault> {
    let Some((program, arguments)) = words.split_first() else { return Ok(None) };
    let mut last = VecDeque::new();
    let mut on_line = |line: String| {
        if !line.is_empty() {
            last.push_back(line.chars().take(QUOTED).collect::<String>());
            last.drain(..last.len().saturating_sub(LAST_LINES));
        }
        relay(line, quote(program, &last));
    };
    let launch = Launch {
        program,
        arguments,
        aws: &target.aws,
        cluster: &target.identity.cluster,
        access: target.api().filter(|_| !target.is_deleting()).map(|api| &api.access),
        on_line: &mut on_line,
    };
    let status = target.launcher.run(launch).await?;
    Ok((!status.success()).then(|| format!("{status}; {}", quote(program, &last))))
}

fn quote(program: &str, lines: &VecDeque<String>) -> String {
    if lines.is_empty() {
        return format!("{program} has printed nothing");
    }
    lines.iter().fold(format!("the last lines of {program}:"), |mut text, line| {
        let _ = write!(text, " | {line}");
        text
    })
}
