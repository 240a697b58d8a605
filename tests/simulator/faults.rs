//! What can go wrong on the wire: all that the lab injects, on both APIs.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{Call, Fate, KubeRequest, Reply, Request, Sort, World, seconds};

/// How many faults in a row may strike the same call. A first contact is tried only three times.
const MOST_IN_A_ROW: u32 = 2;
/// How old an answer from a lagging replica can be.
const MOST_STALENESS: Duration = seconds(1);

/// A kind of transient fault, which a run should outlast.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    Throttle,
    ServerError,
    Reset,
    LostReply,
    NoReply,
    Slowness,
    StaleRead,
    SilentWatch,
    ExpiredWatch,
    EmptyPage,
    Outage,
    /// An object is replaced by one of the same name just before its delete arrives.
    Recreation,
    /// EC2's listing leaves out one of the cluster's instances.
    LaggingListing,
    /// AWS accepts a delete or a termination, and does nothing.
    IdleAcceptance,
    FalseNotFound,
}

pub const PASSING: [Passing; 15] = [
    Passing::Throttle,
    Passing::ServerError,
    Passing::Reset,
    Passing::LostReply,
    Passing::NoReply,
    Passing::Slowness,
    Passing::StaleRead,
    Passing::SilentWatch,
    Passing::ExpiredWatch,
    Passing::EmptyPage,
    Passing::Outage,
    Passing::Recreation,
    Passing::LaggingListing,
    Passing::IdleAcceptance,
    Passing::FalseNotFound,
];

/// Lets these faults strike at random, at most about one call in `one_in`.
pub fn let_strike(world: &mut World, faults: Vec<Passing>, one_in: u32) {
    let mut state = Mischief::default();
    world.on("", usize::MAX, move |world, call| {
        if world.now < state.outage_until && matches!(call.request, Request::Kube(_)) {
            return Fate::Reset;
        }
        let (fault, key) = (world.pick(&faults), key_of(call));
        let streak = state.streaks.remove(&key).unwrap_or(0);
        let fate = if streak < MOST_IN_A_ROW && world.one_in(one_in) {
            state.strike(fault, world, call)
        } else {
            Fate::Served
        };
        if !matches!(fate, Fate::Served) {
            world.judge.reached.insert(format!("fault: {fault:?}"));
            world.note(&format!("{fault:?} strikes {}", call.name));
            state.streaks.insert(key, streak + 1);
        } else if faults.contains(&Passing::StaleRead) && !call.is_write() && !call.matches("WATCH")
        {
            state.answers.insert(key, (world.now, world.answer(call)));
        }
        fate
    });
}

fn key_of(call: &Call) -> String {
    match &call.request {
        Request::Aws(request) => format!("{} {:?}", call.name, request.params),
        Request::Kube(request) => {
            format!("{} {} {:?}", call.name, request.namespace, request.query)
        }
    }
}

/// What the fault injector remembers from call to call.
#[derive(Default)]
struct Mischief {
    streaks: BTreeMap<String, u32>,
    answers: BTreeMap<String, (Duration, Reply)>,
    outage_until: Duration,
    /// The faults that have struck and may not again, because they take long or mislead.
    spent: Vec<Passing>,
}

impl Mischief {
    fn is_first(&mut self, fault: Passing) -> bool {
        let is_first = !self.spent.contains(&fault);
        self.spent.push(fault);
        is_first
    }

    fn strike(&mut self, fault: Passing, world: &mut World, call: &Call) -> Fate {
        let is_watch = call.matches("WATCH");
        match (fault, &call.request) {
            (Passing::Throttle, Request::Aws(_)) => call.refuse(400, "Throttling"),
            (Passing::Throttle, Request::Kube(_)) => call.refuse(429, "TooManyRequests"),
            (Passing::ServerError, _) => {
                if call.is_write() && world.rng.bool() {
                    world.answer(call);
                }
                call.refuse(500, "InternalFailure")
            }
            (Passing::Reset, _) => Fate::Reset,
            (Passing::LostReply, _) => Fate::ReplyLost,
            (Passing::NoReply, _) if self.is_first(fault) => Fate::Unanswered,
            (Passing::Slowness, _) => Fate::Slow(world.between(200, 1500)),
            (Passing::StaleRead, _) => match self.answers.get(&key_of(call)) {
                Some((at, reply)) if world.now < *at + MOST_STALENESS => {
                    Fate::Instead(reply.clone())
                }
                _ => Fate::Served,
            },
            (Passing::SilentWatch, _) if is_watch => Fate::Slow(seconds(60)),
            (Passing::ExpiredWatch, Request::Kube(request))
                if is_watch || request.query.contains_key("continue") =>
            {
                let gone = KubeRequest::refusal(410, "Expired", "too old resource version");
                let event = Reply {
                    status: 200,
                    body: format!("{{\"type\":\"ERROR\",\"object\":{}}}\n", gone.body),
                };
                Fate::Instead(if is_watch { event } else { gone })
            }
            // The token comes before every id, so the next page is the first.
            (Passing::EmptyPage, Request::Aws(request))
                if call.matches("ec2:DescribeInstances|ec2:DescribeVolumes")
                    && request.values("NextToken").next().is_none() =>
            {
                Fate::Instead(request.success("<nextToken>0</nextToken>".to_owned()))
            }
            (Passing::Outage, _) if call.is_write() && self.is_first(fault) => {
                self.outage_until = world.now + seconds(2);
                world.store.end_watches();
                Fate::Slow(Duration::ZERO)
            }
            (Passing::Recreation, Request::Kube(request))
                if call.matches("DELETE secrets|DELETE widgets") && self.is_first(fault) =>
            {
                if let Some(old) = world.get(request.kind, &request.path) {
                    let meta = &old["metadata"];
                    let meta = serde_json::json!({"labels": meta["labels"], "annotations": meta["annotations"]});
                    world.judge.blockers.insert("an earlier one of that name".to_owned());
                    world.erase(old.kind, &old.path);
                    world.create(old.kind, &old.path, &serde_json::json!({"metadata": meta, "data": old["data"], "spec": old["spec"]}));
                }
                Fate::Slow(Duration::ZERO)
            }
            (Passing::LaggingListing, _)
                if call.matches("ec2:DescribeInstances") && self.is_first(fault) =>
            {
                let instances: Vec<_> = world
                    .alive()
                    .filter(|it| it.sort == Sort::Instance && it.is_ours)
                    .map(|it| it.id.clone())
                    .collect();
                let Some(hidden) = world.rng.choice(instances) else { return Fate::Served };
                world.thing(&hidden).is_hidden = true;
                let reply = world.answer(call);
                world.thing(&hidden).is_hidden = false;
                Fate::Instead(reply)
            }
            (Passing::IdleAcceptance, Request::Aws(request))
                if call.matches("ec2:Terminate|ec2:Delete|eks:Delete") =>
            {
                Fate::Instead(request.success(String::new()))
            }
            (Passing::FalseNotFound, _)
                if call.matches("eks:DescribeCluster") && self.is_first(fault) =>
            {
                call.refuse(404, "ResourceNotFoundException")
            }
            _ => Fate::Served,
        }
    }
}

/// Starts a random fault that lasts until the hooks are cleared.
pub fn let_last(world: &mut World) {
    let (name, pattern, status, code) = world.pick(&[
        ("denied termination", "ec2:TerminateInstances", 403, "UnauthorizedOperation"),
        ("denied deletes", "DELETE", 403, "Forbidden"),
        (
            "AWS is down",
            "ec2:|eks:|elasticloadbalancing:|iam:|autoscaling:",
            503,
            "ServiceUnavailable",
        ),
        ("Kubernetes is down", "LIST|WATCH|GET|PATCH|DELETE|EVICT", 503, "ServiceUnavailable"),
        ("IAM is down", "iam:", 0, ""),
        ("expired credentials", "ec2:", 400, "RequestExpired"),
    ]);
    world.note(&format!("from now on: {name}"));
    world.judge.reached.insert(format!("fault: {name}"));
    world.on(pattern, usize::MAX, move |_, call| {
        if status == 0 { Fate::Reset } else { call.refuse(status, code) }
    });
}
