//! `lastout thaw`.

use std::process::ExitCode;

use super::plan::{Previewed, Request, preview};
use crate::actions;
use crate::cli::failure::Error;
use crate::cli::flags::{ClusterFlags, KubeconfigFlags, OutputFlags};
use crate::cli::output::finish;
use crate::cli::terminal;
use crate::cluster::ClusterSelector;
use crate::report::{Command, Report};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  lastout thaw --cluster dev")]
pub struct Args {
    /// Accepted, so that one script can call `apply` and `thaw` alike. A thaw never asks
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    access: KubeconfigFlags,
    #[command(flatten)]
    output: OutputFlags,
}

impl Args {
    pub fn run(self) -> ExitCode {
        let mut report = Report { lists_all: self.output.list.all, ..Report::new(Command::Thaw) };
        let ended = self.thaw(&mut report);
        finish(report, ended, self.output.result.format)
    }

    fn thaw(&self, report: &mut Report) -> Result<(), Error> {
        let plan = actions::thaw();
        // A cluster that is gone needs no thaw, and a job may call this whatever has happened.
        let selector =
            ClusterSelector { may_be_unknown: true, ..self.cluster.selector(&plan.cluster)? };
        report.set_plan(&plan);
        terminal::run(self.output.events.as_deref(), async |session| {
            let route = self.access.route();
            let Previewed { context, steps, .. } =
                preview(session, &Request::new(&plan, selector, &route), report).await?;
            let execution = session.execute(&context.run, steps).await;
            report.set_results(session.results(execution).await);
            Ok(())
        })
    }
}
