//! `lastout iam-policy`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use serde_json::{Value, json};

use crate::actions::permissions::{Permissions, is_read};
use crate::aws::Login;
use crate::aws::tag::{CNI_CLUSTER_TAG, DELETABLE_TAG, KEEP_TAG, POOL_TAGS};
use crate::cli::failure::Error;
use crate::cli::flags::{PinFlags, SetFlag};
use crate::cli::output::print_or_explain;
use crate::cluster::ClusterSelector;
use crate::plan::{ClusterSpec, Source, compile};

const EXAMPLES: &str = "\
Examples:
  lastout iam-policy terraform --cluster dev    narrowed to that cluster where IAM allows
  lastout iam-policy full --rbac | kubectl apply -f -
  lastout iam-policy full --read-only           enough for `lastout plan`
  lastout iam-policy                            enough for `lastout verify` and `lastout scan`";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A file, `-`, or a shipped plan's name [default: none, for verify and scan]
    plan: Option<String>,
    #[command(flatten)]
    set: SetFlag,
    /// Print a ClusterRole, and its binding to the group `lastout`, instead
    #[arg(long, requires = "plan")]
    rbac: bool,
    /// Only what a preview needs
    #[arg(long)]
    read_only: bool,
    #[command(flatten)]
    pin: PinFlags,
}

impl Args {
    pub fn run(self) -> ExitCode {
        print_or_explain(self.policy().map(|policy| format!("{policy:#}\n")))
    }

    fn policy(&self) -> Result<Value, Error> {
        let (mut needed, pinned) = match &self.plan {
            None => (Permissions::for_surveys(), ClusterSpec::default()),
            Some(plan) => compile(&Source::find(plan)?, &self.set.set)
                .map(|plan| (Permissions::for_plan(&plan), plan.cluster))?,
        };
        if self.read_only {
            needed = needed.reads_only();
        }
        let flags = self.pin.spec();
        let names_a_cluster = flags.name.is_some() || pinned.name.is_some();
        let selector = names_a_cluster
            .then(|| ClusterSelector::from(&flags, &pinned, Login::default()))
            .transpose()?;
        Ok(if self.rbac { rbac(&needed) } else { iam(&needed, selector.as_ref()) })
    }
}

/// Narrows each action by resource or tag wherever lastout's own proof of ownership allows.
fn iam(needed: &Permissions, selector: Option<&ClusterSelector>) -> Value {
    let cluster = selector.map_or("*", |it| it.cluster.as_str());
    let region = selector.and_then(|it| it.region.as_ref()).map_or("*", |it| it.as_str());
    let account = selector.and_then(|it| it.account.as_ref()).map_or("*", |it| it.as_str());
    let arn = |service: &str, region: &str, resource: &str| {
        format!("arn:*:{service}:{region}:{account}:{resource}")
    };

    let only_if = |action: &str, resource: &str, condition: Value| {
        let resource = arn("ec2", region, resource);
        json!({"Effect": "Allow", "Action": [action], "Resource": [resource], "Condition": condition})
    };
    let is_owned = |pool_tag| {
        let mut condition = json!({"Null": {format!("aws:ResourceTag/{pool_tag}"): "false"}});
        if selector.is_some() {
            let key = format!("aws:ResourceTag/kubernetes.io/cluster/{cluster}");
            json_patch::merge(&mut condition, &json!({"StringEquals": {key: "owned"}}));
        }
        condition
    };
    let in_eks = ["cluster/C", "nodegroup/C/*", "fargateprofile/C/*", "capability/C/*"]
        .map(|it| arn("eks", region, &it.replace('C', cluster)));
    let profiles = [format!("karpenter/{region}/{cluster}/*"), format!("{cluster}_*")]
        .map(|it| arn("iam", "", &format!("instance-profile/{it}")));
    let logs = [format!("/aws/eks/{cluster}/*"), format!("/aws/containerinsights/{cluster}/*")]
        .map(|it| arn("logs", region, &format!("log-group:{it}")));
    let providers = [arn("iam", "", &format!("oidc-provider/oidc.eks.{region}.*"))];
    let anything = ["*".to_owned()];

    let (mut plain, mut conditional) = (BTreeMap::<(_, &[String]), Vec<_>>::new(), Vec::new());
    for &action in &needed.iam {
        let statement: (_, &[String]) = match action.split_once(':').unwrap_or_default() {
            (_, "TerminateInstances") => {
                conditional
                    .extend(POOL_TAGS.map(|tag| only_if(action, "instance/*", is_owned(tag))));
                continue;
            }
            (_, "CreateTags") => {
                let only_the_name =
                    json!({"ForAllValues:StringEquals": {"aws:TagKeys": [CNI_CLUSTER_TAG]}});
                conditional.push(only_if(action, "network-interface/*", only_the_name));
                let only_its_own = json!({"ForAllValues:StringEquals": {"aws:TagKeys": [KEEP_TAG, DELETABLE_TAG]}});
                // A snapshot's ARN has no account.
                let data =
                    [arn("ec2", region, "volume/*"), format!("arn:*:ec2:{region}:*:snapshot/*")];
                let statement = json!({"Effect": "Allow", "Action": [action], "Resource": data, "Condition": only_its_own});
                conditional.extend(needed.tags_data.then_some(statement));
                continue;
            }
            // A provider goes only once no living cluster is seen to have its issuer.
            (_, "DescribeCluster") if needed.iam.contains("iam:DeleteOpenIDConnectProvider") => {
                ("Read", &anything)
            }
            ("eks", name) if name != "ListClusters" => ("Cluster", &in_eks),
            _ if is_read(action) => ("Read", &anything),
            ("iam", name) if name.ends_with("InstanceProfile") => ("Profiles", &profiles),
            ("iam", name) if name.ends_with("OpenIDConnectProvider") => ("Providers", &providers),
            ("logs", _) => ("Logs", &logs),
            _ => ("Delete", &anything),
        };
        plain.entry(statement).or_default().push(action);
    }
    let plain = plain.into_iter().map(|((id, resources), actions)| {
        json!({"Sid": id, "Effect": "Allow", "Action": actions, "Resource": resources})
    });
    json!({"Version": "2012-10-17", "Statement": plain.chain(conditional).collect::<Vec<_>>()})
}

fn rbac(needed: &Permissions) -> Value {
    const GROUP: &str = "rbac.authorization.k8s.io";
    let mut grouped = BTreeMap::<_, Vec<_>>::new();
    for (resource, verbs) in &needed.rbac {
        let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
        grouped.entry((group, verbs)).or_default().push(plural);
    }
    let rule = |((group, verbs), resources)| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    let rules: Vec<_> = grouped.into_iter().map(rule).collect();
    let (version, metadata) = (format!("{GROUP}/v1"), json!({"name": "lastout"}));
    json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": rules},
        {
            "apiVersion": version, "kind": "ClusterRoleBinding", "metadata": metadata,
            "roleRef": {"apiGroup": GROUP, "kind": "ClusterRole", "name": "lastout"},
            "subjects": [{"apiGroup": GROUP, "kind": "Group", "name": "lastout"}],
        },
    ]})
}
