//! The engine on a paused clock, with scripted steps.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::item::{Status, Subject};

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// An item that answers its writes from a script, and then takes `lingers` to disappear.
#[derive(Clone, Default)]
struct Thing {
    id: &'static str,
    answers: Vec<Class>,
    /// The answer for ever, once `answers` is used up.
    always: Option<Class>,
    lingers: Duration,
    write_takes: Duration,
    ignores_writes: bool,
    fixed: Option<Status>,
    accepted_at: Option<Instant>,
}

fn thing(id: &'static str) -> Thing {
    Thing { id, ..Thing::default() }
}

/// The ids that were written, in one batch for each pass that wrote.
type Writes = Rc<RefCell<Vec<Vec<&'static str>>>>;

const ROOM: usize = 8;

struct Scripted(Vec<Thing>, Writes);

impl Scripted {
    async fn drive(mut self, supervisor: &mut Supervisor) -> Result<Outcome, Fault> {
        loop {
            match supervisor.next(async |_| Ok(self.observe())).await? {
                Directive::End(outcome) => return Ok(outcome),
                Directive::Rest => sleep(supervisor.rest(secs(1), true)).await,
                Directive::Send(tasks) => supervisor.record(self.act(tasks).await).await?,
            }
        }
    }

    fn observe(&self) -> Findings<usize> {
        let mut findings = Findings::default();
        findings.act_on_at_most(ROOM);
        for (at, thing) in self.0.iter().enumerate() {
            let subject = Subject::new("thing", thing.id);
            match (thing.fixed, thing.accepted_at) {
                (Some(Status::Kept), _) => findings.kept(subject, "not ours"),
                (Some(Status::Queued), _) => findings.queued(subject, "the others"),
                (Some(_), _) => findings.blocked(subject, "protected"),
                (None, None) => findings.ready(subject, "delete", at),
                (None, Some(at)) if at.elapsed() < thing.lingers => {
                    findings.waiting(subject, "going");
                }
                (None, Some(_)) => {}
            }
        }
        findings
    }

    async fn act(&mut self, tasks: Vec<Task<usize>>) -> Failures {
        let mut failures = Failures::new();
        self.1.borrow_mut().push(tasks.iter().map(|task| self.0[task.work].id).collect());
        for task in tasks {
            let thing = &mut self.0[task.work];
            sleep(thing.write_takes).await;
            match thing.answers.pop().or(thing.always) {
                Some(class) => failures.push((task.id, Fault::new(class, "refused"))),
                None if thing.ignores_writes => {}
                None => thing.accepted_at = Some(Instant::now()),
            }
        }
        failures
    }
}

#[derive(Default)]
struct Rig {
    dag: Dag<Scripted>,
    writes: Writes,
    interrupt: CancellationToken,
}

impl Rig {
    fn step(mut self, name: &str, after: &[&str], things: &[Thing]) -> Self {
        let step = Scripted(things.to_vec(), Rc::clone(&self.writes));
        let policy = Policy { timeout: secs(600), retries: 3, ..Policy::default() };
        let job = Job { name: name.into(), policy, on_failure: OnFailure::Block, step };
        let at = self.dag.add_node(job);
        for before in self.dag.node_indices() {
            if after.contains(&self.dag[before].name.as_str()) {
                self.dag.add_edge(before, at, ());
            }
        }
        self
    }

    fn continuing(mut self) -> Self {
        self.dag.node_weights_mut().last().unwrap().on_failure = OnFailure::Continue;
        self
    }

    async fn run(self) -> Ran {
        let (sender, stream) = std::sync::mpsc::channel();
        let events = Events::new(move |event| sender.send(event).unwrap());
        let started = Instant::now();
        let mut walk = Walk::new(self.dag, &self.interrupt);
        walk.advance(&events, |_| true, Scripted::drive).await;
        let reports = walk.into_reports();
        let events = std::iter::from_fn(|| stream.try_recv().ok()).collect();
        let batches = self.writes.take();
        Ran { reports, events, writes: batches.concat(), batches, took: started.elapsed() }
    }
}

struct Ran {
    reports: Vec<StepReport>,
    events: Vec<Event>,
    writes: Vec<&'static str>,
    batches: Vec<Vec<&'static str>>,
    took: Duration,
}

impl Ran {
    fn outcomes(&self) -> Vec<String> {
        let describe = |report: &StepReport| match &report.outcome {
            Outcome::Done => "done".into(),
            Outcome::Failed { cause } | Outcome::Incomplete { cause } => cause.clone(),
            Outcome::Blocked { by } => format!("blocked by {by}"),
            Outcome::Waiting => "waiting".to_owned(),
            Outcome::Stopped => "stopped".into(),
        };
        self.reports.iter().map(describe).collect()
    }
}

async fn alone(things: &[Thing]) -> Ran {
    Rig::default().step("only", &[], things).run().await
}

fn slow(id: &'static str, seconds: u64) -> Thing {
    Thing { lingers: secs(seconds), ..thing(id) }
}

fn failing(id: &'static str, class: Class) -> Thing {
    Thing { always: Some(class), ..thing(id) }
}

#[tokio::test(start_paused = true)]
async fn independent_steps_run_side_by_side_and_a_dependent_waits_for_both() {
    let rig = Rig::default().step("a", &[], &[slow("a", 100)]).step("b", &[], &[slow("b", 60)]);
    let ran = rig.step("c", &["a", "b"], &[slow("c", 10)]).run().await;
    assert_eq!(ran.outcomes(), ["done"; 3]);
    assert_eq!(ran.writes, ["a", "b", "c"]);
    assert!((secs(110)..secs(113)).contains(&ran.took), "{:?}", ran.took);
}

#[tokio::test(start_paused = true)]
async fn a_blocked_item_fails_the_step_once_the_others_are_through() {
    let queued = Thing { fixed: Some(Status::Queued), ..thing("later") };
    let ran = alone(&[failing("bad", Class::Permanent), slow("good", 30), queued]).await;
    assert_eq!(ran.outcomes(), ["1 blocked"]);
    assert_eq!(ran.writes, ["bad", "good"]);
    assert_eq!(ran.reports[0].done[0].subject.id, "good");
    assert_eq!(ran.reports[0].left[0].reason.to_string(), "refused");
    assert!((secs(30)..secs(32)).contains(&ran.took));
}

#[tokio::test(start_paused = true)]
async fn kept_items_do_not_hold_a_step() {
    let ran = alone(&[Thing { fixed: Some(Status::Kept), ..thing("theirs") }]).await;
    assert_eq!(ran.outcomes(), ["done"]);
    assert!(ran.writes.is_empty() && ran.reports[0].done.is_empty());
}

#[tokio::test(start_paused = true)]
async fn transient_failures_spend_the_retries() {
    let ran = alone(&[failing("x", Class::Transient)]).await;
    assert_eq!(ran.writes.len(), 4);
    assert_eq!(ran.reports[0].left[0].reason.to_string(), "refused (tried 4 times)");
}

#[tokio::test(start_paused = true)]
async fn only_consecutive_transient_failures_count() {
    let answers = [Class::Transient, Class::Transient, Class::Transient, Class::Waiting].repeat(3);
    assert_eq!(alone(&[Thing { answers, ..thing("x") }]).await.outcomes(), ["done"]);
}

#[tokio::test(start_paused = true)]
async fn throttling_spends_the_deadline_and_is_named_at_it() {
    let ran = alone(&[failing("x", Class::Waiting)]).await;
    assert_eq!(ran.outcomes(), ["timed out after 10m"]);
    assert_eq!(ran.reports[0].left[0].reason.to_string(), "refused");
    assert!((100..250).contains(&ran.writes.len()), "{} writes", ran.writes.len());
}

#[tokio::test(start_paused = true)]
async fn items_that_are_refused_together_are_tried_again_together() {
    let ids = ["a", "b", "c", "d", "e"];
    let ran = alone(&ids.map(|id| Thing { answers: vec![Class::Waiting; 20], ..thing(id) })).await;
    assert_eq!(ran.batches, [ids; 21]);
}

#[tokio::test(start_paused = true)]
async fn a_step_that_yields_first_gives_its_write_time_to_show() {
    for (lingers, outcome) in [(1, "done"), (3, "waiting")] {
        let mut rig = Rig::default().step("a", &[], &[slow("a", lingers)]);
        rig.dag.node_weights_mut().for_each(|job| job.policy.yields_after = Some(Duration::ZERO));
        assert_eq!(rig.run().await.outcomes(), [outcome]);
    }
}

#[tokio::test(start_paused = true)]
async fn writes_that_are_refused_do_not_keep_a_step_from_yielding() {
    let mut rig = Rig::default().step("a", &[], &[failing("a", Class::Waiting)]);
    for job in rig.dag.node_weights_mut() {
        job.policy = Policy { yields_after: Some(secs(2)), backoff: secs(1) / 100, ..job.policy };
    }
    let ran = rig.run().await;
    assert_eq!(ran.outcomes(), ["waiting"]);
    assert!(ran.took < secs(3), "{:?}", ran.took);
}

#[tokio::test(start_paused = true)]
async fn an_accepted_write_that_has_no_effect_is_not_done() {
    let ran = alone(&[Thing { ignores_writes: true, ..thing("x") }]).await;
    assert_eq!(ran.reports[0].left[0].reason.to_string(), "delete: accepted 8 times, to no effect");
    assert!(ran.took > secs(120));
}

#[tokio::test(start_paused = true)]
async fn dependents_name_the_cause_and_other_branches_go_on() {
    let rig = Rig::default().step("a", &[], &[failing("a", Class::Permanent)]);
    let rig = rig.step("b", &["a"], &[thing("b")]).continuing().step("c", &["b"], &[thing("c")]);
    let ran = rig.step("d", &[], &[slow("d", 5)]).run().await;
    assert_eq!(ran.outcomes(), ["1 blocked", "blocked by a", "blocked by a", "done"]);
    assert_eq!(ran.writes, ["a", "d"]);
}

#[tokio::test(start_paused = true)]
async fn dependents_of_a_continuing_step_run() {
    let rig = Rig::default().step("a", &[], &[failing("a", Class::Permanent)]).continuing();
    assert_eq!(rig.step("b", &["a"], &[thing("b")]).run().await.outcomes(), ["1 blocked", "done"]);
}

#[tokio::test(start_paused = true)]
async fn a_fatal_fault_stops_every_step_whatever_on_failure_says() {
    let rig = Rig::default().step("a", &[], &[failing("a", Class::Fatal)]).continuing();
    let ran = rig.step("b", &["a"], &[thing("b")]).step("c", &[], &[slow("c", 50)]).run().await;
    assert_eq!(ran.outcomes(), ["refused", "stopped", "stopped"]);
    assert!(!ran.writes.contains(&"b"));
}

#[tokio::test(start_paused = true)]
async fn an_interrupt_ends_the_run_at_once_with_what_is_left() {
    let rig = Rig::default().step("a", &[], &[slow("a", 500)]).step("b", &["a"], &[thing("b")]);
    let interrupt = rig.interrupt.clone();
    let (ran, ()) = tokio::join!(rig.run(), async {
        sleep(secs(7)).await;
        interrupt.cancel();
    });
    assert_eq!(ran.outcomes(), ["stopped"; 2]);
    assert_eq!(ran.reports[0].left[0].reason.to_string(), "going");
    assert_eq!(ran.took, secs(7));
}

#[tokio::test(start_paused = true)]
async fn events_tell_a_step_from_start_to_end() {
    let ran = alone(&[slow("x", 30)]).await;
    let name = |event: &Event| format!("{event:?}").split([' ', '(']).next().unwrap().to_owned();
    let mut names: Vec<_> = ran.events.iter().map(name).collect();
    names.dedup();
    assert_eq!(names, ["Started", "Acting", "Observed", "Ended"]);
}

#[tokio::test(start_paused = true)]
async fn a_preview_lists_each_item_once_and_writes_nothing() {
    let fixed = |id, status| Thing { fixed: Some(status), ..thing(id) };
    let first = [thing("x"), fixed("y", Status::Kept), fixed("z", Status::Kept)];
    let second = [fixed("x", Status::Blocked), thing("y"), fixed("z", Status::Kept)];
    let mut rig = Rig::default().step("a", &[], &first).step("b", &["a"], &second);
    let previews = preview(&mut rig.dag, async |step, _| Ok(step.observe())).await.unwrap();
    let listed = |at: usize| -> Vec<_> {
        previews[at].items.iter().map(|item| (item.subject.id.as_str(), item.status)).collect()
    };
    assert_eq!(listed(0), [("x", Status::Ready), ("z", Status::Kept)]);
    assert_eq!(listed(1), [("y", Status::Ready)]);
    assert!(rig.writes.borrow().is_empty());
}

async fn read_that(answer: impl AsyncFn(u32) -> Result<(), Fault>) -> (Result<(), Fault>, u32) {
    let calls = Cell::new(0);
    let call = async || answer(calls.replace(calls.get() + 1)).await;
    let policy = Policy { timeout: secs(600), retries: 2, ..Policy::default() };
    (
        within("step", policy, &Events::new(drop), Limiter::default().read("list", call)).await,
        calls.get(),
    )
}

#[tokio::test(start_paused = true)]
async fn a_read_outlasts_throttling_whatever_the_retries() {
    let answer = async |call| if call < 40 { Err(Fault::waiting("slow down")) } else { Ok(()) };
    assert_eq!(read_that(answer).await, (Ok(()), 41));
}

#[tokio::test(start_paused = true)]
async fn a_read_throttled_to_the_deadline_says_so() {
    let (result, _) = read_that(async |_| Err(Fault::waiting("slow down"))).await;
    assert_eq!(result.unwrap_err().to_string(), "timed out after 10m; last error: list: slow down");
}

#[tokio::test(start_paused = true)]
async fn a_read_that_is_never_answered_times_out_and_gives_up() {
    let (result, calls) = read_that(async |_| std::future::pending().await).await;
    let given_up = Fault::permanent("list: no answer in 20s (tried 3 times)");
    assert_eq!(result, Err(given_up.because(crate::cause::Cause::Unreachable)));
    assert_eq!(calls, 3);
}

#[test]
fn backoff_doubles_with_jitter_up_to_a_cap() {
    fastrand::seed(1);
    let policy = Policy::default();
    for (failures, full) in [(1, 250), (2, 500), (3, 1000), (6, 5000), (u32::MAX, 5000)] {
        let pauses: Vec<_> = (0..50).map(|_| policy.pause_after(failures).as_millis()).collect();
        assert!(pauses.iter().all(|pause| (full / 2..=full).contains(pause)), "{pauses:?}");
        assert!(pauses.iter().any(|pause| *pause != pauses[0]));
    }
}

#[tokio::test(start_paused = true)]
async fn items_that_keep_failing_leave_room_for_the_rest() {
    let refused = |id| Thing { always: Some(Class::Waiting), write_takes: secs(6), ..thing(id) };
    let mut things = ["a", "b", "c", "d", "e", "f", "g", "h", "i"].map(refused).to_vec();
    things.push(thing("last"));
    let ran = alone(&things).await;
    let turn = ran.writes.iter().position(|id| *id == "last").unwrap();
    assert!((ROOM..ROOM * 3).contains(&turn), "{turn}");
}
