//! Reads the keys of `drain-nodes`.

use toml::Spanned;

use crate::drain::{Budgets, Condition, DrainPolicy, MachineOwner, Select, Share};
use crate::plan::{Code, NonEmpty, PlanKind, Positive, Problem, Raw, Table, Value, choice, parsed};

impl DrainPolicy {
    pub fn read(table: &mut Table<'_>, kind: PlanKind) -> Self {
        let default = Self::default_for(kind);
        let force_after = table.get("force_after");
        Self {
            budgets: table.get("budgets").unwrap_or(default.budgets),
            force_after,
            max_grace: table.get("max_grace").or(default.max_grace),
            detach_timeout: table.get("detach_timeout").unwrap_or(default.detach_timeout),
            outwaits_volumes: default.outwaits_volumes || force_after.is_some(),
            max_parallel: table.get("max_parallel"),
        }
    }
}

impl Select {
    pub fn read(step: &mut Table<'_>) -> Option<Self> {
        let max_unhealthy = step.get::<Spanned<Share>>("max_unhealthy");
        let problems_before = step.problems.count();
        // A broken `select` still makes the drain a selected one, for the rules that follow.
        let select = step.table("select").map(Self::read_keys);
        let select = select.or_else(|| step.has("select").then(Self::default));
        let Some(share) = max_unhealthy else { return select };
        if step.problems.count() == problems_before
            && !select.as_ref().is_some_and(Self::is_about_health)
        {
            let message =
                "`max_unhealthy` brakes only `select.conditions` and `select.uninitialized_for`";
            let help = "remove it, or use `max_parallel`";
            step.problems.add(Code::BadValue.at(share.span(), message, help));
        }
        select.map(|select| Self { max_unhealthy: share.into_inner(), ..select })
    }

    fn read_keys(mut table: Table<'_>) -> Self {
        let (problems, span) = (table.problems, table.span.clone());
        let problems_before = problems.count();
        let select = Self {
            pools: table.get("pools").map(|NonEmpty(pools)| pools).unwrap_or_default(),
            labels: table.get("labels"),
            conditions: table.get("conditions").map(|NonEmpty(all)| all).unwrap_or_default(),
            uninitialized_for: table.get("uninitialized_for").map(|Positive(it)| it),
            deleting_for: table.get("deleting_for"),
            pool_deleted: table.get("pool_deleted").unwrap_or_default(),
            owner: table.get("owner").unwrap_or_default(),
            max_unhealthy: Share::default(),
        };
        table.finish();
        if problems.count() == problems_before
            && select.pools.is_empty()
            && select.labels.is_none()
            && !select.is_by_symptom()
        {
            let help = "name pools, labels or a symptom such as `conditions`; to drain every machine, remove `select`";
            problems.add(Code::EmptySelect.at(span, "`select` narrows nothing down", help));
        }
        select
    }
}

impl Value for Budgets {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        choice(raw, "budgets setting", &[("respect", Self::Respect), ("ignore", Self::Ignore)])
    }
}

impl Value for Condition {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        parsed(raw, "a node condition")
    }
}

impl Value for MachineOwner {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        choice(raw, "owner", &[("karpenter", Self::Karpenter), ("any", Self::Any)])
    }
}

impl Value for Share {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        let Some(text) = raw.get_ref().as_str() else { return u32::read(raw).map(Self::Count) };
        let percent = text.strip_suffix('%').and_then(|number| number.trim().parse().ok());
        if let Some(percent @ ..=100) = percent {
            return Ok(Self::Percent(percent));
        }
        let help = "write \"20%\", or a number of machines without quotes";
        Err(Code::BadValue.at(raw.span(), format!("{text:?} is not a percentage"), help))
    }
}
