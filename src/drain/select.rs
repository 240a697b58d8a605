//! Which machines a drain takes, and the brakes on it.

use std::str::FromStr;
use std::time::Duration;

use crate::plan::{LabelSelector, duration, sorted};

/// Words in the names of the node conditions that are bad when true, as the kubelet and the node
/// problem detector set them.
const FAULT_WORDS: [&str; 8] = [
    "Pressure",
    "Unavailable",
    "Unhealthy",
    "Problem",
    "Deadlock",
    "Readonly",
    "Frequent",
    "Corrupt",
];

/// A step's `select` table, which says what machines it takes. Every key must hold, and of a list,
/// any one entry.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Select {
    /// The names of the pools. If it is empty, any pool will do.
    pub pools: Vec<String>,
    pub labels: Option<LabelSelector>,
    /// The node conditions to look for. It is empty if the key is absent.
    pub conditions: Vec<Condition>,
    pub uninitialized_for: Option<Duration>,
    pub deleting_for: Option<Duration>,
    pub pool_deleted: bool,
    pub owner: MachineOwner,
    /// How many unhealthy machines are not yet an outage. It is a key of the step itself, which
    /// only a step that selects by health may have.
    pub max_unhealthy: Share,
}

/// Whose nodes count as machines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum MachineOwner {
    #[default]
    Karpenter,
    /// Members of the cluster's Auto Scaling and managed node groups too.
    Any,
}

/// A node condition to select by, written `Type`, `Type=Status` or `Type=Status,DURATION`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub name: String,
    pub status: String,
    pub lasting: Duration,
}

/// A number of machines, given as a count or as a percentage of a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    Count(u32),
    Percent(u32),
}

/// The machines that one drain is responsible for.
#[derive(Clone, Debug)]
pub enum Selection {
    /// Every machine that has a Node or a NodeClaim.
    Recorded,
    /// The machines that a `select` takes.
    Selected(Select),
    /// The instances that have neither a Node nor a NodeClaim.
    Orphans { min_age: Option<Duration> },
    /// Any machine that has turned up since the drain and `terminate-orphans`.
    Latecomers,
}

impl Select {
    /// Whether it takes machines for something that has gone wrong, and not just for what they are.
    pub fn is_by_symptom(&self) -> bool {
        self.is_about_health() || self.deleting_for.is_some() || self.pool_deleted
    }

    pub fn is_about_health(&self) -> bool {
        !self.conditions.is_empty() || self.uninitialized_for.is_some()
    }

    /// The text by which a mark records this selection. It is the same for all spellings, whatever
    /// the step is called. Marks outlive versions of lastout, so this form must stay.
    pub fn fingerprint(&self) -> String {
        let condition =
            |it: &Condition| format!("{}={}/{}s", it.name, it.status, it.lasting.as_secs_f64());
        let seconds = |wait: Option<Duration>| wait.map(|it| format!("{}s", it.as_secs_f64()));
        let keys = [
            ("pools", Some(sorted(self.pools.clone()))),
            ("labels", self.labels.as_ref().map(LabelSelector::to_string)),
            ("conditions", Some(sorted(self.conditions.iter().map(condition)))),
            ("uninitialized_for", seconds(self.uninitialized_for)),
            ("deleting_for", seconds(self.deleting_for)),
            ("pool_deleted", self.pool_deleted.then(|| "true".to_owned())),
            ("owner", (self.owner == MachineOwner::Any).then(|| "any".to_owned())),
        ];
        let set = keys.into_iter().filter_map(|(key, value)| {
            value.filter(|value| !value.is_empty()).map(|value| format!("{key}: {value}"))
        });
        set.collect::<Vec<_>>().join("; ")
    }

    pub fn covers_pool(&self, pool: Option<&str>) -> bool {
        self.pools.is_empty() || self.pools.iter().any(|it| Some(it.as_str()) == pool)
    }
}

impl FromStr for Condition {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write Type, Type=Status or Type=Status,DURATION, with the status True, False or Unknown: Ready=Unknown,3m";
        let (state, lasting) =
            text.split_once(',').map_or((text, None), |(state, lasting)| (state, Some(lasting)));
        let (name, status) = state.split_once('=').unwrap_or((state, "True"));
        let (name, status) = (name.trim(), status.trim());
        let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        if !is_name || !["True", "False", "Unknown"].contains(&status) {
            return Err(FORM);
        }
        let names_a_fault = FAULT_WORDS.iter().any(|word| name.contains(word));
        if (name.ends_with("Ready") && status == "True") || (names_a_fault && status == "False") {
            return Err(
                "that is the state of every healthy node; name the bad one, such as Ready=Unknown,3m",
            );
        }
        let lasting = lasting.map_or(Some(Duration::ZERO), duration).ok_or(FORM)?;
        Ok(Self { name: name.to_owned(), status: status.to_owned(), lasting })
    }
}

impl Share {
    /// The share of a pool of this size. It is rounded up, so a small pool may have one bad
    /// machine.
    pub fn of(self, pool: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => (pool * percent as usize).div_ceil(100),
        }
    }
}

impl Default for Share {
    fn default() -> Self {
        Self::Percent(20)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_are_spelt_as_for_draino() {
        for (text, name, status, seconds) in [
            ("KernelDeadlock", "KernelDeadlock", "True", 0),
            ("Ready=Unknown,3m", "Ready", "Unknown", 180),
            ("Ready = False, 1h 30m", "Ready", "False", 5400),
            ("example.com/Broken,90s", "example.com/Broken", "True", 90),
        ] {
            let expected = Condition {
                name: name.into(),
                status: status.into(),
                lasting: Duration::from_secs(seconds),
            };
            assert_eq!(text.parse(), Ok(expected));
        }
    }

    #[test]
    fn a_malformed_or_healthy_condition_is_refused() {
        let healthy = [
            "Ready",
            "Ready=True,5m",
            "KernelReady",
            "DiskPressure=False",
            "KernelDeadlock=False",
            "NetworkUnavailable=False",
        ];
        let malformed = [
            "",
            "=True",
            "Ready=",
            "Ready=unknown",
            "Ready=False,",
            "Ready=False,3",
            "A=True=True",
            "A B",
            "A,B",
            "1A",
        ];
        for text in healthy.into_iter().chain(malformed) {
            assert!(text.parse::<Condition>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_fingerprint_ignores_spelling_and_keeps_its_form() {
        let spellings = [
            (["b", "a"], "x=1,!y", ["Ready=False,5m", "KernelDeadlock"]),
            (["a", "b"], "!y, x in (1)", ["KernelDeadlock=True", "Ready=False,300s"]),
        ];
        for (pools, labels, conditions) in spellings {
            let select = Select {
                pools: pools.map(str::to_owned).into(),
                labels: labels.parse().ok(),
                conditions: conditions.map(|it| it.parse().unwrap()).into(),
                deleting_for: Some(Duration::from_hours(1)),
                ..Select::default()
            };
            assert_eq!(
                select.fingerprint(),
                "pools: a,b; labels: !y,x in (1); \
                 conditions: KernelDeadlock=True/0s,Ready=False/300s; deleting_for: 3600s"
            );
        }
    }

    #[test]
    fn a_share_is_rounded_up() {
        assert_eq!([0, 1, 5, 6, 10, 11].map(|pool| Share::default().of(pool)), [0, 1, 1, 2, 2, 3]);
        assert_eq!(Share::Count(3).of(100), 3);
    }
}
