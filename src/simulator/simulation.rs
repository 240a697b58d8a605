//! Runs the product's own commands in a world, on one thread and a paused clock.

use crate::aws::Login;
use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, MutexGuard};
use std::task::Poll;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinHandle, LocalSet};
use tokio::time::{sleep, timeout, timeout_at};

use super::coverage;
use super::judge::{Promise, RunRecord, Write};
use super::model::{World, seconds};
use super::network::{Shared, Wire};
use super::terms::Terms;
use crate::actions::permissions::Permissions;
use crate::actions::{self, Plan};
use crate::cli::commands::{Failure, FrontEnd, Session, Signals, Watcher, apply, preview};
use crate::clock::Clock;
use crate::cluster::{Host, Myself, Route, Wanted};
use crate::engine::Event;
use crate::plan::{ClusterName, ClusterSpec, Source, compile};
use crate::report::{self, Fate, Journal, Problem, Report};

pub const INTERVAL: Duration = seconds(30);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verb {
    #[default]
    Apply,
    Plan,
    Watch,
    Thaw,
}

#[derive(Clone, Default)]
pub struct Command {
    pub verb: Verb,
    /// A shipped plan's name, or a plan's text.
    pub plan: String,
    /// Without `--yes`. The prompt is answered once the world's `at_prompt` is done.
    pub asks: bool,
    pub is_aws_only: bool,
    pub own_node: Option<String>,
    /// It is killed when it has been resumed this often, wherever it then waits.
    pub dies_after: Option<usize>,
}

impl Command {
    pub fn new(verb: Verb, plan: &str) -> Self {
        Self { verb, plan: plan.to_owned(), ..Self::default() }
    }
}

pub struct Running {
    pub run: usize,
    /// Of `watch`.
    pub passes: Rc<RefCell<Vec<Report>>>,
    task: JoinHandle<Option<Report>>,
}

pub struct Ended {
    /// `None` if it was killed.
    pub report: Option<Report>,
    pub passes: Vec<Report>,
    pub writes: Vec<Write>,
}

pub struct Simulation {
    tasks: LocalSet,
    runtime: Runtime,
    world: Shared,
}

impl Simulation {
    pub fn new(world: World) -> Self {
        let runtime =
            Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let (alarm, tasks) = (Arc::clone(&world.alarm), LocalSet::new());
        let world = runtime.block_on(async { Shared::new(world) });
        let shared = world.clone();
        tasks.spawn_local(async move {
            loop {
                let next = shared.lock().catch_up();
                match next {
                    Some(at) => drop(timeout_at(shared.origin + at, alarm.notified()).await),
                    None => alarm.notified().await,
                }
            }
        });
        Self { tasks, runtime, world }
    }

    /// Time stands still while this is held.
    pub fn world(&self) -> MutexGuard<'_, World> {
        let _clock = self.runtime.enter();
        self.world.lock()
    }

    /// `None` after a panic that has left it half changed.
    pub fn try_world(&self) -> Option<MutexGuard<'_, World>> {
        (!self.world.is_spoilt()).then(|| self.world())
    }

    pub fn pass_time(&self, span: Duration) {
        self.tasks.block_on(&self.runtime, async { sleep(span).await });
    }

    #[track_caller]
    pub fn until(&self, is_so: impl Fn(&World) -> bool) {
        let end = self.world().now + seconds(4 * 3600);
        while !is_so(&self.world()) {
            assert!(self.world().now < end, "it has not happened in four hours");
            self.pass_time(Duration::from_millis(100));
        }
    }

    pub fn start(&self, command: Command) -> Running {
        let source = Source::shipped(&command.plan)
            .unwrap_or(Source { name: "plan".to_owned(), text: command.plan.clone() });
        let (plan, mut terms) = match command.verb {
            Verb::Thaw => (actions::thaw(), Terms::default()),
            _ => {
                (compile(&source).unwrap_or_else(|it| panic!("{it:?}")), Terms::read(&source.text))
            }
        };
        (terms.leaves_kubernetes_out, terms.own_node) =
            (command.is_aws_only, command.own_node.clone());
        terms.only_reads =
            command.verb == Verb::Plan || (command.verb == Verb::Watch && command.asks);
        let limit =
            if command.verb == Verb::Watch { seconds(24 * 3600) } else { terms.longest_run() };
        let run = self.world().begin_run(terms, Permissions::for_plan(&plan), command.verb);
        let (wire, passes) = (Wire { world: self.world.clone(), run }, Rc::default());
        let process = Process { wire, plan, command, passes: Rc::clone(&passes) };
        Running { run, passes, task: self.tasks.spawn_local(process.live(limit)) }
    }

    pub fn wait(&self, Running { run, passes, task }: Running) -> Ended {
        let report = self.tasks.block_on(&self.runtime, task).unwrap();
        Ended { report, passes: passes.take(), writes: self.world().judge.runs[run].writes.clone() }
    }

    pub fn run(&self, command: Command) -> Ended {
        self.wait(self.start(command))
    }

    pub fn interrupt(&self, running: Running) -> Ended {
        self.world().signal(running.run);
        self.wait(running)
    }
}

impl World {
    fn begin_run(&mut self, terms: Terms, permissions: Permissions, verb: Verb) -> usize {
        let (run, had_api) = (self.judge.runs.len(), self.has_api());
        let others = self.judge.runs.iter_mut().filter(|it| !it.is_over);
        let has_company = others.map(|it| it.has_company = true).count() > 0;
        self.note(&format!("run {run} starts: {verb:?}"));
        let record = RunRecord {
            terms,
            started: self.now,
            has_company,
            had_api,
            allowed: permissions.iam,
            ..RunRecord::default()
        };
        self.judge.runs.push(record);
        run
    }

    pub fn kill(&mut self, run: usize) {
        self.judge.runs[run].kill.cancel();
    }

    pub fn signal(&mut self, run: usize) {
        let record = &mut self.judge.runs[run];
        record.signals.hear("SIGINT", 130);
        record.signalled_at.get_or_insert(self.now);
    }
}

/// One invocation of lastout.
struct Process {
    wire: Wire,
    plan: Plan,
    command: Command,
    passes: Rc<RefCell<Vec<Report>>>,
}

impl Process {
    async fn live(self, limit: Duration) -> Option<Report> {
        let (run, this) = (self.wire.run, Rc::new(self));
        let (kill, signals) = {
            let record = &this.wire.world.lock().judge.runs[run];
            (record.kill.clone(), record.signals.clone())
        };
        let ended = {
            let (mut work, mut resumptions) =
                (pin!(timeout(limit, Box::pin(Rc::clone(&this).command(signals)))), 0);
            let mortal = poll_fn(|context| {
                resumptions += 1;
                if Some(resumptions) == this.command.dies_after {
                    Poll::Ready(None)
                } else {
                    work.as_mut().poll(context).map(Some)
                }
            });
            // Not `run_until_cancelled`, which would resume it once more.
            tokio::select! {
                biased;
                () = kill.cancelled() => None,
                ended = mortal => ended,
            }
        };
        let world = &mut *this.wire.world.lock();
        world.judge.runs[run].is_over = true;
        if matches!(ended, Some(Err(_)))
            || world.judge.runs[run].signalled_at.is_some_and(|at| world.now > at + seconds(5))
        {
            world.rule(
                Promise::NoStall,
                format!("run {run} has outlasted its deadlines, or a signal"),
            );
        }
        let report = ended.and_then(Result::ok);
        world.note(&format!(
            "run {run} ends: {}",
            report.as_ref().map_or("killed", |it| &it.summary)
        ));
        report.inspect(|report| this.review(world, report))
    }

    async fn command(self: Rc<Self>, signals: Signals) -> Report {
        let (Self { wire, plan, command, .. }, mut report) = (
            &*self,
            Report::new(match self.command.verb {
                Verb::Apply => report::Command::Apply,
                Verb::Plan => report::Command::Plan,
                Verb::Watch => report::Command::Watch,
                Verb::Thaw => report::Command::Thaw,
            }),
        );
        let guess = {
            let world = wire.world.lock();
            world.time() + world.settings.runner_skew
        };
        let myself = Myself { names: command.own_node.iter().cloned().collect(), namespace: None };
        let host =
            Host { clock: Clock::starting_at(guess), myself, network: Rc::new(wire.clone()) };
        let session = Session::new(host, Rc::clone(&self) as _, signals);
        let flags = ClusterSpec { name: "c1".parse().ok(), ..ClusterSpec::default() };
        let wanted = Wanted::from(&flags, &plan.cluster, Login::default()).unwrap();
        let route = if command.is_aws_only { Route::AwsOnly } else { Route::Direct };
        report.set_plan(plan);
        let ended = match command.verb {
            Verb::Apply | Verb::Thaw => {
                apply(&session, plan, wanted, &route, !command.asks, &mut report).await
            }
            Verb::Plan => preview(&session, plan, wanted, &route, &mut report).await.map(drop),
            Verb::Watch => {
                let watcher = Watcher {
                    session: &session,
                    plan,
                    wanted,
                    route,
                    interval: INTERVAL,
                    acts: !command.asks,
                };
                let publish = |report| {
                    self.review(&mut wire.world.lock(), &report);
                    self.passes.borrow_mut().push(report);
                };
                watcher.run(|pass| publish(pass.report)).await
            }
        };
        report.conclude(
            session.end(ended).err().map(|failure| (Problem::new(&failure), failure.exit_code())),
        );
        report
    }

    fn review(&self, world: &mut World, report: &Report) {
        for item in report.items().filter(|item| {
            report.has_run() && matches!(item.status, Fate::Blocked | Fate::Remaining)
        }) {
            world.note(&format!("{} is left: {}", item.id, item.reason));
        }
        coverage::note_report(&mut world.judge.reached, report);
        world.judge_report(self.wire.run, report);
    }
}

impl FrontEnd for Process {
    fn show(&self, event: Event) {
        let world = &mut *self.wire.world.lock();
        coverage::note_event(&mut world.judge.reached, &self.plan, &event);
        if let Some(mut entry) = Journal::entry(&event, world.aws_time()) {
            (entry["at"], entry["run"]) = (world.now.as_secs_f64().into(), self.wire.run.into());
            world.journal.push(entry.to_string());
        }
    }

    /// The preview comes this way.
    fn note(&self, text: &str) {
        let kept = text
            .lines()
            .filter_map(|line| line.trim_start().strip_prefix("= ")?.split([' ', ':']).next());
        self.wire.world.lock().judge.runs[self.wire.run]
            .called_kept
            .extend(kept.map(str::to_owned));
    }

    fn flush(&self) {}

    fn gaps(&self) -> Vec<String> {
        Vec::new()
    }

    fn confirm<'a>(&'a self, _: &'a ClusterName) -> LocalBoxFuture<'a, Result<(), Failure>> {
        Box::pin(async {
            {
                let world = &mut *self.wire.world.lock();
                world.at_prompt.take().into_iter().for_each(|deed| deed(world));
            }
            sleep(seconds(60)).await;
            Ok(())
        })
    }
}

impl Ended {
    /// `None` if it was killed.
    pub fn code(&self) -> Option<u8> {
        self.report.as_ref().map(|report| report.exit_code)
    }

    /// What its report blames: the error, the failed steps' causes, and the items that those have left.
    pub fn culprits(&self) -> String {
        let Some(report) = &self.report else { return String::new() };
        let failed = report.steps.iter().filter(|step| step.outcome.name() == "failed");
        let items = failed.clone().flat_map(|step| &step.items).filter(|item| item.is_left());
        let lines = items
            .map(|item| format!("{}: {}", item.id, item.reason))
            .chain(failed.filter_map(|step| step.cause.clone()));
        lines.chain(report.error.iter().map(|it| it.message.clone())).collect::<Vec<_>>().join("; ")
    }
}
