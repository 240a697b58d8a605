//! Runs a plan's own program, and quotes its last lines if it fails.

use crate::cluster::{Launch, Target};
use crate::engine::{Call, Fault, announced, relay};
use crate::words::command_line;

const LAST_LINES: usize = 5;
/// How many characters of each line are quoted.
const QUOTED: usize = 200;

/// The command of a `run` step, and the check that says whether its work is done.
#[derive(Debug, Hash)]
pub struct Program {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// A second program and its arguments. It exits 0 if the command's work is done, and is trusted
    /// to change nothing.
    pub check: Option<Vec<String>>,
}

impl Program {
    /// Runs the check, and says whether it has passed. Without a check, the work is not done.
    pub async fn is_done(&self, target: &Target) -> Result<bool, Fault> {
        let Some(check) = &self.check else { return Ok(false) };
        Ok(failure_of(check, target).await?.is_none())
    }

    /// Runs the command, and then the check. A failure spends one of the step's `retries`.
    pub(in crate::run) async fn run(&self, target: &Target) -> Result<(), Fault> {
        let run = async {
            if let Some(failure) = failure_of(&self.command, target).await? {
                return Err(Fault::transient(failure));
            }
            let Some(check) = &self.check else { return Ok(()) };
            let Some(failure) = failure_of(check, target).await? else { return Ok(()) };
            let text = format!("the command has ended well, but its check has not: {failure}");
            Err(Fault::transient(text))
        };
        announced(&Call::on("run", command_line(&self.command)), run).await
    }
}

/// Runs a program, and describes its failure, or returns `None` if it exits 0. It is an error if
/// the program cannot be started at all.
async fn failure_of(words: &[String], target: &Target) -> Result<Option<String>, Fault> {
    let Some((program, arguments)) = words.split_first() else { return Ok(None) };
    let mut last = Vec::new();
    let mut on_line = |line: String| {
        if !line.is_empty() {
            last.push(line.chars().take(QUOTED).collect());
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

fn quote(program: &str, lines: &[String]) -> String {
    if lines.is_empty() {
        return format!("{program} has printed nothing");
    }
    format!("the last lines of {program}: | {}", lines.join(" | "))
}
