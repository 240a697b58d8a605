//! The ways in which the proof of ownership of an AWS resource can fail.

/// Why a resource that looks like the cluster's is left alone.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Veto {
    #[error("it lacks the tag {0}=owned")]
    NoClusterTag(String),
    #[error("it is tagged {key}={value}, not owned")]
    NotOwned { key: String, value: String },
    #[error("its tags do not show that {0} made it")]
    OtherMaker(&'static str),
    #[error("it is not tagged for the region {0}")]
    OtherRegion(String),
    #[error("it may hold data, and no PersistentVolume says that this may go")]
    Data,
    #[error("its group {0} is not this cluster's")]
    OtherGroup(String),
    #[error("it has no Karpenter pool tag")]
    NoPoolTag,
    #[error("it belongs to the group {0}")]
    GroupMember(String),
    #[error("AWS manages it, as it does for EKS Auto Mode")]
    Managed,
    #[error("the cluster {0} claims it too")]
    OtherCluster(String),
    #[error("it is in {found}, and the cluster is in {expected}")]
    OtherVpc { found: String, expected: String },
    #[error(
        "{sign} runs in {vpc} under the cluster's name, and nothing there shows that this cluster was EKS's"
    )]
    Alive { vpc: String, sign: String },
    #[error("it is in no VPC, so it may belong to a cluster of the same name that runs in {0}")]
    Namesake(String),
    #[error("{why}. To remove it: `{command}`. {for_all}")]
    Unrequested { why: String, word: &'static str, for_all: Box<str>, command: String },
    #[error("{why}. To remove it: `{command}`")]
    Spared { why: String, command: String },
    #[error(
        "{why}; only this run can prove whose it is, so `also` must ask for it now ({set}). To remove it: `{command}`"
    )]
    LastChance { why: String, set: Box<str>, command: String },
    #[error("{why}. To remove it: {advice}")]
    Retained { why: String, advice: String },
    #[error(
        "it was made since the teardown began, perhaps as a last backup. To remove it: `{command}`"
    )]
    NewBackup { command: String },
    #[error("it is used by {0}, which is not this cluster's")]
    InUse(String),
}

impl Veto {
    /// Vetoes a resource as not made by `maker`, unless the one test that proves this has passed.
    pub fn unless(is_proven: bool, maker: &'static str) -> Result<(), Self> {
        is_proven.then_some(()).ok_or(Self::OtherMaker(maker))
    }

    /// Whether the veto says how to remove the resource. Such a resource is the cluster's, and
    /// stays only because lastout was not asked to delete it, or never would.
    pub fn has_advice(&self) -> bool {
        matches!(
            self,
            Self::Unrequested { .. }
                | Self::Spared { .. }
                | Self::LastChance { .. }
                | Self::Retained { .. }
                | Self::NewBackup { .. }
        )
    }

    /// What is left to say of a veto with advice, beside a command for all that `also` would take.
    pub fn in_brief(&self) -> Option<String> {
        match self {
            Self::Unrequested { .. } => Some(String::new()),
            Self::Spared { command, .. }
            | Self::LastChance { command, .. }
            | Self::NewBackup { command } => Some(command.clone()),
            Self::Retained { why, .. } => Some(format!("kept: {why}")),
            _ => None,
        }
    }

    /// Whether somebody has said or shown that the resource must stay. Others only lack proof.
    pub fn is_explicit(&self) -> bool {
        matches!(
            self,
            Self::NotOwned { .. } | Self::OtherCluster(_) | Self::Retained { .. } | Self::InUse(_)
        )
    }
}
