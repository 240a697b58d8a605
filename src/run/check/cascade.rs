//! The cascade check, which decides whether a delete may be sent by what it would take along.
//!
//! A volume in its way is set to `Retain` first. For any other protected object in its way, the
//! delete is held back. The check makes no reads: `protected` and `deletes` do.

use std::collections::BTreeMap;
use std::fmt;

use super::protected::{Gap, ProtectedObject, ProtectedObjects, Protection};
use crate::engine::{Fault, Findings};
use crate::item::{Item, Reason, Status};
use crate::k8s::{Controller, Ref, balancers, finalizers, kind, workloads};
use crate::needs::Need;
use crate::run::kept::Kept;
use crate::run::write::Write;

/// Why deleting an object would do harm.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Harm {
    #[error("it stands for {0}, which has deletion protection")]
    Protected(String),
    #[error("it stands for {0}, which stays: {1}")]
    Shared(String, String),
    #[error("its controller would delete {0}, whose tags do not show it to be this cluster's")]
    Unproven(String),
    #[error("nothing shows whether its balancer may go: {0}")]
    Unknown(String),
    #[error("{0}; and another object may stand for it too: {1}")]
    Partly(Box<Self>, Fault),
    #[error("nothing shows what would go with it: {0}")]
    Unread(Fault),
    #[error("it belongs to {0}, which cannot be read, and {1}")]
    Untraced(String, Box<Self>),
    #[error("it reaches outside this cluster: deleting it could remove what it applied to {0}")]
    Remote(String),
    #[error("it is {0}")]
    Needed(Need),
    #[error("its operator may then destroy what it stands for")]
    Outside,
    #[error("lastout itself runs in it")]
    Runner,
    #[error("it is a pool, which may go only after its machines")]
    Pool,
}

impl Harm {
    /// Whether the harm is only feared. The object may then be one that has to go, so it fails the run.
    fn is_unconfirmed(&self) -> bool {
        matches!(
            self,
            Self::Unproven(_)
                | Self::Unknown(_)
                | Self::Partly(..)
                | Self::Unread(_)
                | Self::Untraced(..)
        )
    }
}

/// Why a delete is refused.
struct Refusal {
    /// The protected object that the delete would take along, unless that is the deleted object
    /// itself.
    through: Option<Ref>,
    harm: Harm,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(object) = &self.through {
            match self.harm {
                Harm::Untraced(..) => write!(f, "{object} may go with it, and ")?,
                _ => write!(f, "{object} would go with it, and ")?,
            }
        }
        self.harm.fmt(f)
    }
}

/// Whether this is a custom resource whose deletion sets off code that lastout knows nothing about.
pub fn has_an_operator(Ref { kind, .. }: &Ref) -> bool {
    kind.is_custom && !balancers::is_source(kind) && !kind.group.starts_with("karpenter.")
}

/// Holds back each write in `findings` that would do harm, and adds what stays to `kept`.
/// `balancers` holds the harm of deleting each balancer source, by its UID.
pub fn check_cascade(
    protected: &ProtectedObjects,
    balancers: &BTreeMap<String, Harm>,
    kept: &Kept,
    findings: &mut Findings<Write>,
) {
    let mut to_retain = BTreeMap::new();
    let mut has_kept = false;
    findings.overrule(|subject, write| {
        // What has been called kept stays, even if a later step has removed what was in its way.
        let is_ordinary = write.deleted_object().is_some() && !write.is_privileged();
        if is_ordinary && let Some(Item { status, reason, .. }) = kept.recall(subject) {
            has_kept |= status == Status::Kept;
            return Some((status, reason));
        }
        if let Some(refusal) = refusal(write, protected, balancers) {
            let reason = Reason::from(refusal.to_string());
            // A machine that stays must fail the run, and so must a balancer that may be the cluster's.
            if write.deleted_object().is_none() || refusal.harm.is_unconfirmed() {
                return Some((Status::Blocked, reason));
            }
            if is_ordinary {
                kept.keep(subject, reason.clone());
            }
            has_kept = true;
            return Some((Status::Kept, reason));
        }
        let mut is_safe = true;
        for guarded in claims_at_risk(write, protected) {
            if let Protection::Data(volume) = &guarded.protection {
                to_retain.insert(&volume.uid, (volume, &guarded.object));
                is_safe = false;
            }
        }
        let what = if write.deleted_object().is_some() { "delete" } else { "goes" };
        (!is_safe)
            .then(|| (Status::Queued, format!("{what}, once no volume would go with it").into()))
    });

    let mut first = Findings::default();
    for (volume, Ref { namespace, name, .. }) in to_retain.into_values() {
        let claim = format!("{}/{name}", namespace.as_deref().unwrap_or_default());
        let reason = format!(
            "set its reclaim policy to Retain, so that only a step that deletes volumes can delete the data of claim {claim}"
        );
        let subject = kind::VOLUME.subject(volume).changing();
        first.ready(subject, reason, Write::RetainVolume(volume.clone()));
    }
    first.include(std::mem::take(findings));
    *findings = first;

    // If something is kept and nothing else moves, the queued items wait for what will never go.
    if has_kept
        && [Status::Ready, Status::Waiting, Status::Blocked].iter().all(|it| !findings.has(*it))
    {
        findings.amend(|item| {
            let reason = || Reason::from(format!("{}; but what goes before it stays", item.reason));
            (item.status == Status::Queued).then(|| (Status::Blocked, reason()))
        });
    }
}

/// Why this write must not be sent: it reaches a protected object, may reach one through an
/// unreadable owner, or rests on a read that was denied.
fn refusal(
    write: &Write,
    protected: &ProtectedObjects,
    balancers: &BTreeMap<String, Harm>,
) -> Option<Refusal> {
    let deleted = write.deleted_object();
    let is_meant =
        |guarded: &ProtectedObject| deleted.is_some_and(|it| it.uid == guarded.object.uid);
    let refusal = |guarded: &ProtectedObject| {
        let harm = match &guarded.protection {
            Protection::Data(_) => None,
            Protection::Balancer(_) => balancers.get(&guarded.object.uid).cloned(),
            Protection::Remote(place) => Some(Harm::Remote(place.clone())),
            Protection::Needed(_) | Protection::Outside | Protection::Runner | Protection::Pool
                if deleted.is_none() =>
            {
                None
            }
            Protection::Needed(Need::Controller(Controller::Karpenter)) | Protection::Pool
                if write.is_privileged() =>
            {
                None
            }
            Protection::Needed(_) if write.is_privileged() && is_meant(guarded) => None,
            Protection::Needed(need) => Some(Harm::Needed(need.clone())),
            Protection::Outside => Some(Harm::Outside),
            Protection::Runner => Some(Harm::Runner),
            Protection::Pool => Some(Harm::Pool),
        };
        Some(Refusal { harm: harm?, through: (!is_meant(guarded)).then(|| guarded.object.clone()) })
    };
    let untraced = |guarded: &ProtectedObject| {
        let object = deleted?;
        let owner = guarded.lineage.unknown.clone().filter(|_| may_be_above(object, guarded))?;
        let Refusal { through, harm } = refusal(guarded)?;
        Some(Refusal { through, harm: Harm::Untraced(owner, Box::new(harm)) })
    };
    let unread = || {
        let (_, fault) = protected.gaps.iter().find(|(gap, _)| rests_on(write, *gap))?;
        Some(Refusal { through: None, harm: Harm::Unread(fault.clone()) })
    };
    let traced = protected.reached_by(write).find_map(refusal);
    traced.or_else(|| protected.all.iter().find_map(untraced)).or_else(unread)
}

/// Whether `object` may own, unseen, a protected object whose owners could not all be read.
fn may_be_above(object: &Ref, guarded: &ProtectedObject) -> bool {
    let is_near = object.namespace.is_none() || object.namespace == guarded.object.namespace;
    // A workload rarely owns a custom resource, so it is suspected only if AWS would lose
    // something.
    let may_own = has_an_operator(object)
        || (workloads::KINDS.contains(&object.kind) && guarded.source().is_some());
    is_near && may_own
}

/// Whether this write is safe only with the read that is missing.
fn rests_on(write: &Write, gap: Gap) -> bool {
    let object = write.deleted_object().filter(|_| !write.is_privileged());
    match (gap, write) {
        (Gap::Data, Write::Retire(it)) => it.has_claims && !write.is_reversible(),
        (Gap::Data, Write::DeleteGroup { .. }) => true,
        (Gap::Data | Gap::Balancers, _) => object.is_some(),
        (Gap::Needed, _) => object.is_some_and(has_an_operator),
    }
}

/// The claims that this write might delete. Where that cannot be known it errs towards more, since
/// `saved_volumes` undoes what turns out to be needless.
fn claims_at_risk<'a>(write: &Write, protected: &'a ProtectedObjects) -> Vec<&'a ProtectedObject> {
    let all = protected.all.iter();
    let Some(object) = write.deleted_object() else {
        return match write {
            // A group's pods go with it, and nothing has read which those are.
            Write::DeleteGroup { .. } => all.filter(|it| it.lineage.has_pod).collect(),
            _ => protected.reached_by(write).collect(),
        };
    };
    // An operator that lastout does not know may delete a claim that its resource does not own.
    let has_an_unknown_reach =
        has_an_operator(object) && !finalizers::has_a_known_reach(&object.kind.group);
    let is_at_risk = |guarded: &&ProtectedObject| {
        let is_near = object.namespace.is_none() || guarded.object.namespace == object.namespace;
        (is_near && (has_an_unknown_reach || guarded.lineage.unknown.is_some()))
            || guarded.lineage.above.uids.contains(&object.uid)
            || protected.boundless.contains(&object.uid)
            || (guarded.object.uid == object.uid && !write.is_privileged())
    };
    all.filter(is_at_risk).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aws::{Child, ChildKind};
    use crate::k8s::{Kind, Meta};
    use crate::needs::Ancestry;
    use crate::run::read::owners::Lineage;
    use crate::run::{Act, Group, Retirement};
    use crate::testing::{cluster, scope};

    fn meta(name: &str) -> Meta {
        Meta {
            name: name.into(),
            uid: name.into(),
            namespace: Some("app".into()),
            ..Meta::default()
        }
    }

    fn guarded(kind: &Kind, name: &str, protection: Protection, above: &[&str]) -> ProtectedObject {
        let uids = above.iter().map(|uid| (*uid).to_owned()).collect();
        let above = Ancestry { uids, ..Ancestry::default() };
        ProtectedObject {
            object: kind.of(&meta(name)),
            protection,
            lineage: Lineage { above, ..Lineage::default() },
        }
    }

    fn claim(name: &str, above: &[&str]) -> ProtectedObject {
        guarded(&kind::VOLUME_CLAIM, name, Protection::Data(meta(&format!("pv-{name}"))), above)
    }

    /// The name and status of each item, once `write` of the object "it" has been checked.
    fn checked(
        protected: Vec<ProtectedObject>,
        kind: &Kind,
        write: fn(Ref) -> Write,
    ) -> Vec<(String, Status)> {
        let (object, mut findings) = (kind.of(&meta("it")), Findings::default());
        findings.ready(object.subject(), "delete", write(object));
        check_cascade(
            &ProtectedObjects::of(protected),
            &BTreeMap::new(),
            &Kept::default(),
            &mut findings,
        );
        findings.items().map(|it| (it.subject.object().unwrap().name.clone(), it.status)).collect()
    }

    fn retained(
        protected: Vec<ProtectedObject>,
        kind: &Kind,
        write: fn(Ref) -> Write,
    ) -> Vec<String> {
        let mut items = checked(protected, kind, write);
        let (_, status) = items.pop().unwrap();
        assert_eq!(status, if items.is_empty() { Status::Ready } else { Status::Queued });
        items.into_iter().map(|(name, _)| name).collect()
    }

    #[test]
    fn only_an_unknown_operator_is_suspected_of_deleting_claims_that_it_does_not_own() {
        let claims = || {
            vec![claim("below", &["between", "it"]), claim("free", &[]), claim("owned", &["other"])]
        };
        let custom = Kind { is_custom: true, ..kind::CONFIG_MAP };
        for known in
            [kind::CONFIG_MAP, kind::JOB, Kind { group: "keda.sh".into(), ..custom.clone() }]
        {
            assert_eq!(retained(claims(), &known, Write::Delete), ["pv-below"]);
        }
        assert_eq!(retained(claims(), &custom, Write::Delete), ["pv-below", "pv-free", "pv-owned"]);
    }

    #[test]
    fn a_claim_under_an_unknown_owner_is_retained() {
        let mut unknown = claim("data", &["other"]);
        unknown.lineage.unknown = Some("Widget other".into());
        assert_eq!(retained(vec![unknown], &kind::CONFIG_MAP, Write::Delete), ["pv-data"]);
    }

    #[test]
    fn a_claim_takes_its_volume_along_only_when_that_is_meant() {
        assert_eq!(retained(vec![claim("it", &[])], &kind::VOLUME_CLAIM, Write::Delete), ["pv-it"]);
        assert_eq!(
            retained(vec![claim("it", &[])], &kind::VOLUME_CLAIM, Write::DeleteProtected),
            [""; 0]
        );
    }

    #[test]
    fn a_privileged_delete_takes_the_controller_that_it_names_and_no_other() {
        let status = |name, above: &[&str], write| {
            let backend = guarded(
                &kind::DEPLOYMENT,
                name,
                Protection::Needed(Need::Controller(Controller::Dns)),
                above,
            );
            checked(vec![backend], &kind::DEPLOYMENT, write)[0].1
        };
        assert_eq!(status("it", &[], Write::Delete), Status::Kept);
        assert_eq!(status("it", &[], Write::DeleteProtected), Status::Ready);
        assert_eq!(status("below", &["it"], Write::DeleteProtected), Status::Kept);
    }

    #[test]
    fn a_balancer_that_may_be_the_clusters_fails_the_run_and_a_protected_one_does_not() {
        let source =
            balancers::BalancerSource { kind: kind::SERVICE, meta: meta("it"), keys: Vec::new() };
        let protected = ProtectedObjects::of(vec![guarded(
            &kind::SERVICE,
            "it",
            Protection::Balancer(source),
            &[],
        )]);
        let statuses = [Harm::Unproven, Harm::Protected].map(|harm| {
            let (object, mut findings) = (kind::SERVICE.of(&meta("it")), Findings::default());
            findings.ready(object.subject(), "delete", Write::Delete(object));
            let harms = [("it".to_owned(), harm("lb".to_owned()))].into();
            check_cascade(&protected, &harms, &Kept::default(), &mut findings);
            findings.items().next().unwrap().status
        });
        assert_eq!(statuses, [Status::Blocked, Status::Kept]);
    }

    #[test]
    fn what_is_queued_behind_a_kept_object_is_blocked_once_nothing_else_moves() {
        let remote =
            guarded(&kind::CONFIG_MAP, "child", Protection::Remote("prod".into()), &["it"]);
        let protected = ProtectedObjects::of(vec![remote]);
        let statuses = [&["it"][..], &["it", "other"], &[]].map(|names| {
            let mut findings = Findings::default();
            for object in names.iter().map(|name| kind::CONFIG_MAP.of(&meta(name))) {
                findings.ready(object.subject(), "delete", Write::Delete(object));
            }
            findings.queued(kind::JOB.of(&meta("later")).subject(), "delete");
            check_cascade(&protected, &BTreeMap::new(), &Kept::default(), &mut findings);
            for kept in findings.items().filter(|it| it.status == Status::Kept) {
                assert!(kept.reason.to_string().contains("child would go with it"));
            }
            findings.items().last().unwrap().status
        });
        assert_eq!(statuses, [Status::Blocked, Status::Queued, Status::Queued]);
    }

    #[test]
    fn a_drain_is_not_held_by_a_controller_that_it_takes_along() {
        let backend =
            guarded(&kind::POD, "it", Protection::Needed(Need::Controller(Controller::Dns)), &[]);
        let drain = |pod: Ref| {
            let (act, takes_along) = (Act::Stop(Vec::new()), vec![pod.uid.into()]);
            Write::Retire(Retirement { act, takes_along, has_claims: false })
        };
        assert_eq!(checked(vec![backend], &kind::POD, drain)[0].1, Status::Ready);
    }

    #[test]
    fn a_group_takes_along_any_claim_that_a_pod_owns() {
        let mut ephemeral = claim("scratch", &["pod"]);
        ephemeral.lineage.has_pod = true;
        let delete = |_| {
            let cluster = scope().own_cluster(cluster()).unwrap().into();
            let child = Child {
                size: None,
                kind: ChildKind::NodeGroup,
                name: "g".into(),
                created: None,
                is_deleting: false,
                failure: None,
            };
            let group = Group::Managed(cluster, child);
            Write::DeleteGroup { group, members: [].into() }
        };
        assert_eq!(
            retained(vec![ephemeral, claim("free", &[])], &kind::NODE, delete),
            ["pv-scratch"]
        );
    }

    #[test]
    fn nothing_is_retained_for_an_object_that_stays() {
        let remote =
            guarded(&kind::CONFIG_MAP, "child", Protection::Remote("prod".into()), &["it"]);
        let items = checked(
            vec![claim("data", &["it"]), remote],
            &kind::CONFIG_MAP,
            Write::DeleteProtected,
        );
        assert_eq!(items, [("it".to_owned(), Status::Kept)]);
    }
}
