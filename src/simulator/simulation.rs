//! Runs the product's own commands in a world, on one thread and a paused clock.

use std::cell::RefCell;
use std::collections::BTreeMap;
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
use super::model::{VPC, World, seconds};
use super::network::{Shared, Wire};
use super::terms::{Review, Terms};
use crate::actions::permissions::Permissions;
use crate::actions::{self, Plan};
use crate::aws::Login;
use crate::cli::hatch::{
    AccountFlag, Clusters, Error, FrontEnd, Reaper, RegionFlags, Request, SavedPlan, Session,
    Signals, Watcher, apply, review,
};
use crate::clock::Clock;
use crate::cluster::{ClusterSelector, Host, Identity, Route, RunnerIdentity};
use crate::engine::Event;
use crate::plan::{ClusterSpec, Source, compile};
use crate::report::{self, Fate, Journal, Problem, Report};

pub const INTERVAL: Duration = seconds(30);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verb {
    #[default]
    Apply,
    Plan,
    Watch,
    Thaw,
    /// By the tag `env=ci`, or for a live plan that has no drain, `--deleted`.
    Reap,
}

#[derive(Clone, Default)]
pub struct Command {
    pub verb: Verb,
    /// A shipped plan's name, or a plan's text.
    pub plan: String,
    /// From [`Simulation::review`].
    pub saved: Option<Rc<(String, Review)>>,
    /// Without `--yes`. The prompt is answered once the world's `at_prompt` is done.
    pub asks: bool,
    pub is_aws_only: bool,
    /// With the cluster's ARN and VPC, as in the commands that lastout prints.
    pub is_pinned: bool,
    pub own_node: Option<String>,
    /// The id of that Node's instance, which is all that tells it apart once Kubernetes is gone.
    pub asset_tag: Option<String>,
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
    saved: Rc<RefCell<String>>,
    task: JoinHandle<Option<Report>>,
}

pub struct Ended {
    pub run: usize,
    /// `None` if it was killed.
    pub report: Option<Report>,
    pub passes: Vec<Report>,
    pub writes: Vec<Write>,
    /// What `plan --out` would have written.
    pub saved: String,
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
        let tasks = LocalSet::new();
        let world = set_going(world, &runtime, &tasks);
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
        self.start_among(command, Vec::new())
    }

    /// For `reap`: each of `others` is the world behind a cluster of this one, by its name.
    pub fn start_among(&self, command: Command, others: Vec<(String, World)>) -> Running {
        let source = Source::shipped(&command.plan)
            .unwrap_or(Source { name: "plan".to_owned(), text: command.plan.clone() });
        let mut plan = match command.verb {
            Verb::Thaw => actions::thaw(),
            _ => compile(&source, &[]).unwrap_or_else(|it| panic!("{it:?}")),
        };
        let terms = || {
            let mut terms = Terms::read(if source.text.contains("extends") {
                &plan.text
            } else {
                &source.text
            });
            (terms.leaves_kubernetes_out, terms.own_node) =
                (command.is_aws_only, command.own_node.clone());
            terms.only_reads =
                command.verb == Verb::Plan || (command.verb != Verb::Apply && command.asks);
            terms.is_thaw = command.verb == Verb::Thaw;
            terms.review = command.saved.as_ref().map(|it| it.1.clone());
            terms.is_picked_by_tag = command.verb == Verb::Reap && terms.has("drain-nodes");
            terms
        };
        let wire = |world: Shared, alias| {
            let _clock = self.runtime.enter();
            let run = world.lock().begin_run(terms(), Permissions::for_plan(&plan), command.verb);
            Wire { world, run, alias }
        };
        let others = others.into_iter().map(|(name, world)| {
            (name.clone(), wire(set_going(world, &self.runtime, &self.tasks), Some(name)))
        });
        let (others, wire, terms) = (others.collect(), wire(self.world.clone(), None), terms());
        let limit =
            if command.verb == Verb::Watch { seconds(24 * 3600) } else { terms.longest_run() };
        if terms.is_picked_by_tag {
            plan.cluster.require_tags.insert("env".to_owned(), "ci".to_owned());
        }
        let (run, passes, saved) = (wire.run, Rc::default(), Rc::default());
        let process = Process {
            wire,
            others,
            plan,
            command,
            passes: Rc::clone(&passes),
            saved: Rc::clone(&saved),
        };
        Running { run, passes, saved, task: self.tasks.spawn_local(process.live(limit)) }
    }

    pub fn wait(&self, Running { run, passes, saved, task }: Running) -> Ended {
        let report = self.tasks.block_on(&self.runtime, task).unwrap();
        let writes = self.world().judge.runs[run].writes.clone();
        Ended { run, report, passes: passes.take(), writes, saved: saved.take() }
    }

    /// `plan --out`. It returns the command with `--saved`, unless the preview has failed.
    pub fn review(&self, command: &Command) -> Option<Command> {
        let Ended { report, saved, .. } = self.run(Command { verb: Verb::Plan, ..command.clone() });
        let report = report.filter(|it| it.exit_code == 0)?;
        let ids = |is_meant: fn(Fate) -> bool| {
            report
                .items()
                .filter(|it| !it.change && is_meant(it.status))
                .map(|it| it.id.clone())
                .collect()
        };
        let review = Review {
            removed: ids(|it| it == Fate::Remaining),
            listed: ids(|_| true),
            at: self.world().now,
        };
        Some(Command { saved: Some(Rc::new((saved, review))), ..command.clone() })
    }

    pub fn run(&self, command: Command) -> Ended {
        self.wait(self.start(command))
    }

    pub fn interrupt(&self, running: Running) -> Ended {
        self.world().signal(running.run);
        self.wait(running)
    }
}

fn set_going(world: World, runtime: &Runtime, tasks: &LocalSet) -> Shared {
    let alarm = Arc::clone(&world.alarm);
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
    world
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
    others: BTreeMap<String, Wire>,
    saved: Rc<RefCell<String>>,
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
                Verb::Reap => report::Command::Reap,
            }),
        );
        let guess = {
            let world = wire.world.lock();
            world.time() + world.settings.runner_skew
        };
        let names = command.own_node.iter().chain(&command.asset_tag).cloned().collect();
        let runner = RunnerIdentity { names, ..RunnerIdentity::default() };
        let (network, launcher) = (Rc::new(wire.clone()), Rc::new(wire.clone()));
        let host = Host {
            clock: Clock::starting_at(guess),
            runner,
            network,
            launcher,
            limiters: Rc::default(),
        };
        let session = Session::new(host, Rc::clone(&self) as _, signals);
        let saved =
            command.saved.as_ref().map(|it| SavedPlan::read("saved", it.0.as_bytes()).unwrap());
        let reviewed = saved.as_ref().map(|it| it.plan().unwrap());
        let plan = reviewed.as_ref().unwrap_or(plan);
        let flags = if command.is_pinned {
            let arn = "arn:aws:eks:eu-west-1:111111111111:cluster/c1";
            ClusterSpec { name: arn.parse().ok(), vpc: VPC.parse().ok(), ..ClusterSpec::default() }
        } else {
            ClusterSpec { name: "c1".parse().ok(), ..ClusterSpec::default() }
        };
        let selector = ClusterSelector::from(&flags, &plan.cluster, Login::default()).unwrap();
        let selector = saved.iter().fold(selector, |selector, saved| saved.pin(selector));
        let route = if command.is_aws_only { Route::AwsOnly } else { Route::Direct };
        report.set_plan(plan);

        let ended = match command.verb {
            Verb::Apply | Verb::Thaw => {
                let request = Request {
                    plan,
                    selector,
                    route: &route,
                    saved: saved.as_ref(),
                    is_confirmed: !command.asks,
                };
                apply(&session, &request, &mut report).await
            }
            Verb::Plan => {
                let saved =
                    review(&session, Request::new(plan, selector, &route), &mut report).await;
                saved.map(|it| *self.saved.borrow_mut() = it.to_text())
            }
            Verb::Reap => Box::pin(self.reap(&session, &mut report)).await,
            Verb::Watch => {
                let watcher = Watcher {
                    session: &session,
                    plan,
                    selector,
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

    async fn reap(&self, session: &Session, report: &mut Report) -> Result<(), Error> {
        let tags = vec![("env".to_owned(), "ci".to_owned())];
        let is_by_tag = self.wire.world.lock().judge.runs[self.wire.run].terms.is_picked_by_tag;
        let reaper = Reaper {
            plan: &self.plan,
            login: Login::default(),
            regions: RegionFlags {
                region: Vec::new(),
                all_regions: false,
                account: AccountFlag { account: None },
            },
            clusters: if is_by_tag {
                Clusters::Tagged { tags, older_than: seconds(8 * 3600) }
            } else {
                Clusters::Deleted
            },
            max_clusters: 20,
            rerun: Vec::new(),
            acts: !self.command.asks,
        };
        let beside = |name: String| {
            let (wire, mut session) = (self.others.get(&name), session.beside(name));
            session.host.network = Rc::new(wire.unwrap_or(&self.wire).clone());
            session
        };
        report.steps.clear();
        reaper.run(session, beside, report).await
    }

    fn review(&self, world: &mut World, report: &Report) {
        if report.command == report::Command::Reap {
            for (name, run) in
                report.reaped.iter().filter_map(|it| Some((&it.cluster, it.report.as_ref()?)))
            {
                world.judge.reached.insert("command: reap".to_owned());
                let Some(Wire { world: other, .. }) = self.others.get(name) else {
                    self.review(world, run);
                    continue;
                };
                let other = &mut *other.lock();
                other.judge_report(0, run);
                world.judge.broken.append(&mut other.judge.broken);
            }
            return;
        }
        world
            .judge
            .reached
            .extend(self.command.saved.as_ref().map(|_| "command: apply --saved".to_owned()));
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

    fn preview(&self, report: &Report) {
        let kept = report.items().filter(|item| item.status == Fate::Kept && !item.change);
        self.wire.world.lock().judge.runs[self.wire.run]
            .called_kept
            .extend(kept.map(|item| item.id.clone()));
    }

    fn note(&self, _: &str) {}

    fn flush(&self) {}

    fn gaps(&self) -> Vec<String> {
        Vec::new()
    }

    fn confirm<'a>(&'a self, _: &'a Identity) -> LocalBoxFuture<'a, Result<(), Error>> {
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
