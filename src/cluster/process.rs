//! Starts a plan's own program in a process group of its own, and leaves nothing of that group behind.

use std::cell::RefCell;
use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use super::kubeconfig::KubeconfigFile;
use super::launch::{Launch, Launcher};
use crate::aws::TokenSigner;
use crate::engine::Fault;

/// Between SIGTERM and SIGKILL a group gets two seconds, in so many looks.
const LOOKS_BEFORE_KILL: u32 = 100;
const BETWEEN_LOOKS: Duration = Duration::from_millis(20);
/// Something that the program has left behind may hold its output open for ever.
const LAST_OUTPUT_WITHIN: Duration = Duration::from_secs(1);
/// A token lasts a quarter of an hour, and clients read its file again each minute.
const BETWEEN_TOKENS: Duration = Duration::from_secs(20);
/// In bytes. A longer line comes in pieces.
const LONGEST_LINE: u64 = 4096;
/// With one of these, the program or a lastout that it starts would act as somebody else.
const OTHER_LOGINS: [&str; 9] = [
    "AWS_PROFILE",
    "AWS_DEFAULT_PROFILE",
    "AWS_ROLE_ARN",
    "AWS_SESSION_TOKEN",
    "AWS_SECURITY_TOKEN",
    "AWS_CREDENTIAL_EXPIRATION",
    "LASTOUT_PROFILE",
    "LASTOUT_ROLE_ARN",
    "LASTOUT_EXTERNAL_ID",
];

/// The threads that are ending groups. Dropping this waits for them.
#[derive(Default)]
pub struct Processes(RefCell<Vec<JoinHandle<()>>>);

/// A program that has started.
struct Group {
    id: Pid,
    leader: Child,
    kubeconfig: KubeconfigFile,
}

/// However its future ends, the group is ended off the runtime's thread.
struct Running<'a>(Option<Group>, &'a Processes);

impl Launcher for Processes {
    fn run<'a>(&'a self, launch: Launch<'a>) -> LocalBoxFuture<'a, Result<ExitStatus, Fault>> {
        Box::pin(async move {
            let Launch { program, aws, cluster, access, .. } = launch;
            let failed =
                |error: io::Error| Fault::permanent(format!("cannot run {program}: {error}"));
            let kubeconfig = KubeconfigFile::create(cluster.as_str(), access).map_err(failed)?;
            let signer =
                access.filter(|it| it.needs_token()).map(|_| TokenSigner::new(aws, cluster));
            if let Some(signer) = &signer {
                kubeconfig.set_token(&signer.token().await?).map_err(failed)?;
            }
            let (group, output) = start(command(&launch).await?, kubeconfig).map_err(failed)?;

            let mut running = Running(None, self);
            let Group { leader, kubeconfig, .. } = running.0.insert(group);
            let mut lines = pin!(read_lines(output, launch.on_line).fuse());
            let mut renewing = pin!(renew(signer, kubeconfig));
            loop {
                tokio::select! {
                    status = leader.wait() => {
                        if !futures::future::FusedFuture::is_terminated(&lines) {
                            let _ = timeout(LAST_OUTPUT_WITHIN, lines).await;
                        }
                        return status.map_err(failed);
                    }
                    () = &mut lines => {}
                    never = &mut renewing => match never {},
                }
            }
        })
    }
}

async fn command(launch: &Launch<'_>) -> Result<Command, Fault> {
    let (credentials, mut command) =
        (launch.aws.credentials().await?, Command::new(launch.program));
    for name in OTHER_LOGINS {
        command.env_remove(name);
    }
    let region = launch.aws.region().unwrap_or_default();
    command
        .args(launch.arguments)
        .env("LASTOUT_CLUSTER", launch.cluster.as_str())
        .envs(["LASTOUT_REGION", "AWS_REGION", "AWS_DEFAULT_REGION"].map(|name| (name, region)))
        .env("AWS_ACCESS_KEY_ID", credentials.access_key_id())
        .env("AWS_SECRET_ACCESS_KEY", credentials.secret_access_key())
        .envs(credentials.session_token().map(|token| ("AWS_SESSION_TOKEN", token)));
    Ok(command)
}

/// It takes the command, whose copies of the pipe would keep the output from ever ending.
fn start(mut command: Command, kubeconfig: KubeconfigFile) -> io::Result<(Group, pipe::Receiver)> {
    let (writer, output) = pipe::pipe()?;
    let writer = writer.into_blocking_fd()?;
    command.env("KUBECONFIG", kubeconfig.path()).process_group(0);
    let leader = command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
    let id = leader.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    Ok((Group { id: id.ok_or(io::ErrorKind::NotFound)?, leader, kubeconfig }, output))
}

async fn read_lines(output: pipe::Receiver, on_line: &mut dyn FnMut(String)) {
    let (mut output, mut line) = (BufReader::new(output), Vec::new());
    while let Ok(1..) = (&mut output).take(LONGEST_LINE).read_until(b'\n', &mut line).await {
        on_line(String::from_utf8_lossy(&line).trim_end().to_owned());
        line.clear();
        // A flood must not keep the step's deadline from being seen.
        tokio::task::consume_budget().await;
    }
}

async fn renew(signer: Option<TokenSigner>, kubeconfig: &KubeconfigFile) -> Infallible {
    loop {
        sleep(BETWEEN_TOKENS).await;
        let Some(signer) = &signer else { continue };
        let renewed = async {
            Ok::<_, Box<dyn std::error::Error>>(kubeconfig.set_token(&signer.token().await?)?)
        };
        if let Err(error) = renewed.await {
            tracing::warn!("the token in the program's kubeconfig was not renewed: {error}");
        }
    }
}

impl Group {
    fn end(mut self) {
        let _ = kill_process_group(self.id, Signal::TERM);
        for _ in 0..LOOKS_BEFORE_KILL {
            // Until it is reaped, a dead leader counts as a member.
            let _ = self.leader.try_wait();
            if test_kill_process_group(self.id).is_err() {
                return;
            }
            thread::sleep(BETWEEN_LOOKS);
        }
        let _ = kill_process_group(self.id, Signal::KILL);
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let Some(group @ Group { id, .. }) = self.0.take() else { return };
        let threads = &mut *self.1.0.borrow_mut();
        threads.retain(|it| !it.is_finished());
        match thread::Builder::new().spawn(|| group.end()) {
            Ok(thread) => threads.push(thread),
            Err(_) => drop(kill_process_group(id, Signal::KILL)),
        }
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        for thread in self.0.take() {
            let _ = thread.join();
        }
    }
}
