//! The command line: one file for each command.

mod apply;
mod confirm;
mod failure;
mod flags;
mod output;
mod plan;
mod session;
mod survey;
mod thaw;
mod validate;

use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  lastout plan full --cluster dev              what a teardown would do; writes nothing
  lastout apply full --cluster dev             do it, after typing the cluster's name
  lastout apply orphans --cluster dev --yes    clean up after a cluster that is already deleted
  lastout verify --cluster dev                 is anything left in AWS?
  lastout scan --all-regions                   what have deleted clusters left behind?

Exit codes:
  0 done and verified, or previewed     1 something remains, or could not be verified
  2 bad plan or usage                   3 refused, and nothing was changed
  130, 143 interrupted";

#[derive(Parser)]
#[command(version, about, after_help = EXAMPLES, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Log every write; twice, every call. RUST_LOG overrides this
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 100)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    /// Show what would go, what stays and why, and what will block; writes nothing
    Plan(plan::Args),
    /// Preview a plan, confirm it, and run it
    Apply(apply::Args),
    /// Check a plan file; needs no network and no cluster name
    Validate(validate::Args),
    /// List what this cluster's controllers have left in AWS; exit 1 if anything but kept data
    Verify(survey::VerifyArgs),
    /// List the same for every cluster that EKS no longer knows
    Scan(survey::ScanArgs),
    /// Undo an unfinished run's changes: unfreeze pools, resume GitOps, unmark nodes
    Thaw(thaw::Args),
}

/// Runs the command in this process's arguments, and returns its exit code.
#[must_use]
pub fn run() -> ExitCode {
    let cli = Cli::parse();
    output::start_logging(cli.verbose);
    match cli.command {
        Command::Plan(args) => args.run(),
        Command::Apply(args) => args.run(),
        Command::Validate(args) => args.run(),
        Command::Verify(args) => args.run(),
        Command::Scan(args) => args.run(),
        Command::Thaw(args) => args.run(),
    }
}
