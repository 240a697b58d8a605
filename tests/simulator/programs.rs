//! Stand-ins for the programs that a `run` step can name in the simulator.
//!
//! | Command | Does |
//! |---|---|
//! | `sleep SECONDS` | prints a line, and exits 0 after that long |
//! | `backup` | makes a snapshot and exits 0, or exits 1 if it is given no cluster |
//! | `ran PROGRAM` | exits 0 if that has been started before |
//! | any other | prints a line, and exits 1 |

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use async_trait::async_trait;
use lastout::{Fault, Launch, Launcher};
use tokio::time::sleep;

use crate::model::seconds;
use crate::network::Wire;

#[async_trait(?Send)]
impl Launcher for Wire {
    async fn run(&self, launch: Launch<'_>) -> Result<ExitStatus, Fault> {
        let Launch { program, arguments, access, on_line, .. } = launch;
        let ends = |is_well: bool| Ok(ExitStatus::from_raw(i32::from(!is_well) << 8));
        {
            let world = &mut *self.world.lock();
            if program == "ran" {
                return ends(world.programs.iter().any(|(it, _)| *it == arguments[0]));
            }
            world.judge_program(self.run, program);
            world.programs.push((program.to_owned(), world.now));
            if program == "backup" && access.is_some() && world.has_api() {
                world.back_up();
                return ends(true);
            }
        }
        on_line(format!("{program} speaks"));
        if program == "sleep" {
            sleep(seconds(arguments[0].parse().unwrap())).await;
        }
        ends(program == "sleep")
    }
}
