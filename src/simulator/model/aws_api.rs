//! AWS's HTTP interfaces: filters, paging, refusals, and answers in each service's own format.

use std::fmt::{Display, Write};

use serde_json::json;

use super::cloud::{CLUSTER, FAILURE, STOP_PROTECTION, VPC};
use super::other_services::{self, issuer_of};
use super::{Reply, Sort, State, Thing, World};

/// Where no call goes: the model's client never opens a socket.
pub const ENDPOINT: &str = "https://127.0.0.1:1";
/// A PEM block, in Base64.
const AUTHORITY: &str =
    "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCkFBQUEKLS0tLS1FTkQgQ0VSVElGSUNBVEUtLS0tLQo=";

macro_rules! xml {
    ($($name:expr => $content:expr),* $(,)?) => {{
        let mut text = String::new();
        $(write!(text, "<{0}>{1}</{0}>", $name, $content).unwrap();)*
        text
    }};
}

pub(super) use xml;

pub(super) fn all(name: &str, entries: impl IntoIterator<Item: Display>) -> String {
    entries.into_iter().map(|entry| xml!(name => entry)).collect::<Vec<_>>().concat()
}

pub struct AwsRequest {
    pub service: &'static str,
    pub action: String,
    is_classic: bool,
    pub params: Vec<(String, String)>,
}

/// A status, a code and a message.
pub(super) type Refusal = (u16, &'static str, String);

impl AwsRequest {
    pub fn parse(method: &str, uri: &str, body: &[u8]) -> Self {
        let params: Vec<_> = url::form_urlencoded::parse(body).into_owned().collect();
        let mut request = Self { service: "eks", action: String::new(), is_classic: false, params };
        if let Some((service, action, params)) = other_services::parse(method, uri, body) {
            return Self { service, action: action.to_owned(), params, ..request };
        }
        if method == "POST" {
            (request.action, request.is_classic) =
                (request.param("Action").to_owned(), request.param("Version") == "2012-06-01");
            request.service = match request.param("Version") {
                "2016-11-15" => "ec2",
                "2010-05-08" => "iam",
                "2011-01-01" => "autoscaling",
                "2011-06-15" => "sts",
                "2010-05-15" => "cloudformation",
                _ => "elasticloadbalancing",
            };
            return request;
        }
        let parts: Vec<_> = uri.split('?').next().unwrap().split('/').skip(3).collect();
        let (noun, id) = match parts.get(2).copied() {
            None => ("Cluster", "cluster"),
            Some("node-groups") => ("Nodegroup", "node-group"),
            Some("capabilities") => ("Capability", "capability"),
            Some(_) => ("FargateProfile", "fargate-profile"),
        };
        request.action = match method {
            "DELETE" => format!("Delete{noun}"),
            _ if parts.len() % 2 == 0 => format!("Describe{noun}"),
            _ => format!("List{}s", noun.replace("ity", "itie")),
        };
        request.params.push(("Id".to_owned(), format!("{id}/{}", parts.last().unwrap())));
        request
    }

    pub fn is_write(&self) -> bool {
        !["Describe", "List", "Get"].iter().any(|verb| self.action.starts_with(verb))
    }

    /// The values of a list, or the one value of a plain parameter.
    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let is_it = move |key: &str| {
            key.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        self.params.iter().filter(move |(key, _)| is_it(key)).map(|(_, value)| value.as_str())
    }

    pub(super) fn param<'a>(&'a self, name: &'a str) -> &'a str {
        self.values(name).next().unwrap_or_default()
    }

    pub fn refusal(&self, status: u16, code: &str, message: &str) -> Reply {
        let error = xml!("Error" => xml!("Code" => code, "Message" => message));
        let body = match self.service {
            "eks" | "logs" => json!({"__type": code, "message": message}).to_string(),
            "ec2" => xml!("Response" => xml!("Errors" => error)),
            _ => xml!("ErrorResponse" => error),
        };
        Reply { status, body }
    }

    pub fn success(&self, content: String) -> Reply {
        let (response, result) =
            (format!("{}Response", self.action), format!("{}Result", self.action));
        let body = match self.service {
            "eks" | "logs" if content.is_empty() => "{}".to_owned(),
            "eks" | "logs" => content,
            "ec2" | "route53" => xml!(response => content),
            _ => xml!(response => xml!(result => content)),
        };
        Reply { status: 200, body }
    }

    /// Each name, with its values.
    fn filters(&self) -> Vec<(&str, Vec<&str>)> {
        let mut filters: Vec<(&str, Vec<&str>)> = Vec::new();
        for (key, value) in self.params.iter().filter(|(key, _)| key.starts_with("Filter.")) {
            match filters.last_mut().filter(|_| key.contains(".Value.")) {
                Some((_, values)) => values.push(value),
                None => filters.push((value, Vec::new())),
            }
        }
        filters
    }
}

impl World {
    pub fn answer_aws(&mut self, request: &AwsRequest) -> Reply {
        let answer = match request.service {
            _ if request.is_write() => self.write(request).map(|()| String::new()),
            "eks" => self.read_eks(request),
            _ => self.read(request),
        };
        answer.map_or_else(
            |(status, code, message)| request.refusal(status, code, &message),
            |it| request.success(it),
        )
    }

    fn read(&self, request: &AwsRequest) -> Result<String, Refusal> {
        let list = |sort, set, entry, token| {
            let (things, next) = self.page_of(sort, request);
            xml!(set => all(entry, things.into_iter().map(|it| self.describe(it))))
                + &all(token, next)
        };
        let ec2 = |sort, set| list(sort, set, "item", "nextToken");
        Ok(match request.action.as_str() {
            "GetCallerIdentity" => xml!("Account" => "111111111111"),
            "DescribeRegions" => {
                xml!("regionInfo" => xml!("item" => xml!("regionName" => "eu-west-1")))
            }
            "DescribeInstances" => ec2(Sort::Instance, "reservationSet"),
            "DescribeInstanceAttribute" => {
                let (it, attribute) =
                    (&self.things[request.param("InstanceId")], request.param("Attribute"));
                let is_set = it.is_protected
                    && (attribute == "disableApiStop") == it.tags.contains_key(STOP_PROTECTION);
                xml!(attribute => xml!("value" => is_set))
            }
            "DescribeVolumes" => ec2(Sort::Volume, "volumeSet"),
            "DescribeNetworkInterfaces" => ec2(Sort::Interface, "networkInterfaceSet"),
            "DescribeSecurityGroups" => ec2(Sort::SecurityGroup, "securityGroupInfo"),
            "DescribeLaunchTemplates" => ec2(Sort::LaunchTemplate, "launchTemplates"),
            "DescribeSnapshots" => ec2(Sort::Snapshot, "snapshotSet"),
            "DescribeVpcEndpoints" => ec2(Sort::Endpoint, "vpcEndpointSet"),
            "DescribeVpcEndpointServiceConfigurations" => {
                ec2(Sort::EndpointService, "serviceConfigurationSet")
            }
            "DescribeStacks" => list(Sort::Stack, "Stacks", "member", "NextToken"),
            "DescribeSubnets" => {
                let subnet =
                    |id: &&str| xml!("subnetId" => id, "vpcId" => id.replace("subnet", "vpc"));
                xml!("subnetSet" => all("item", request.filters()[0].1.iter().map(subnet)))
            }
            "DescribeLoadBalancers" if request.is_classic => {
                list(Sort::ClassicBalancer, "LoadBalancerDescriptions", "member", "NextMarker")
            }
            "DescribeLoadBalancers" => {
                list(Sort::Balancer, "LoadBalancers", "member", "NextMarker")
            }
            "DescribeTargetGroups" => {
                list(Sort::TargetGroup, "TargetGroups", "member", "NextMarker")
            }
            "DescribeAutoScalingGroups" => {
                list(Sort::ScalingGroup, "AutoScalingGroups", "member", "NextToken")
            }
            "ListInstanceProfiles" => {
                let is_truncated = self.page_of(Sort::InstanceProfile, request).1.is_some();
                list(Sort::InstanceProfile, "InstanceProfiles", "member", "Marker")
                    + &xml!("IsTruncated" => is_truncated)
            }
            "GetInstanceProfile" => {
                xml!("InstanceProfile" => self.describe(self.subject_of(request)?))
            }
            "DescribeTags" => {
                let classic = request
                    .values("LoadBalancerNames")
                    .map(|name| format!("classic-load-balancer/{name}"));
                let entries =
                    request.values("ResourceArns").map(str::to_owned).chain(classic).map(|id| {
                        let it = self.find(&id, "LoadBalancerNotFound")?;
                        Ok(xml!("ResourceArn" => it.id, "LoadBalancerName" => it.name) + &tags(it))
                    });
                xml!("TagDescriptions" => all("member", entries.collect::<Result<Vec<_>, _>>()?))
            }
            "DescribeLoadBalancerAttributes" => {
                let entry = xml!("Key" => "deletion_protection.enabled", "Value" => self.subject_of(request)?.is_protected);
                xml!("Attributes" => xml!("member" => entry))
            }
            "DescribeTargetHealth" => {
                let target = |id: &String| xml!("Target" => xml!("Id" => id), "TargetHealth" => xml!("State" => "healthy"));
                xml!("TargetHealthDescriptions" => all("member", self.subject_of(request)?.targets.iter().map(target)))
            }
            _ => return self.read_other(request),
        })
    }

    fn page_of(&self, sort: Sort, request: &AwsRequest) -> (Vec<&Thing>, Option<&str>) {
        let after = request.param("NextToken").max(request.param("Marker"));
        let filters = if self.settings.ignores_filters && sort == Sort::Instance {
            Vec::new()
        } else {
            request.filters()
        };
        let is_listed = |it: &&Thing| {
            it.sort == sort
                && !it.is_hidden
                && (it.state != State::Gone || sort == Sort::Instance)
                && it.id.as_str() > after
                && filters.iter().all(|(name, values)| passes(it, name, values))
        };
        let mut things: Vec<_> = self.things.values().filter(is_listed).collect();
        let has_more = things.len() > self.settings.page_size;
        things.truncate(self.settings.page_size);
        let next = things.last().filter(|_| has_more).map(|it| it.id.as_str());
        (things, next)
    }

    fn describe(&self, it: &Thing) -> String {
        let Thing { id, name, vpc, created, .. } = it;
        let groups = || all("member", it.uses.iter().filter(|id| id.starts_with("sg-")));
        let dns = format_args!("{name}.elb.test");
        let own = match it.sort {
            Sort::Instance => {
                let place =
                    if it.state == State::Gone { String::new() } else { xml!("vpcId" => vpc) };
                let state = xml!("name" => state_of(it));
                let fields = xml!("instanceId" => id, "instanceState" => state, "launchTime" => created, "instanceType" => "m5.large");
                let profile = it.launched_with.iter().map(|id| xml!("arn" => profile_arn(id)));
                let disks = self.alive().filter(|disk| disk.goes_with(id)).map(|disk| {
                    xml!("deviceName" => "/dev/sdf", "ebs" => xml!("volumeId" => disk.id, "deleteOnTermination" => true))
                });
                let parts = all("iamInstanceProfile", profile)
                    + &xml!("blockDeviceMapping" => all("item", disks));
                return xml!("instancesSet" => xml!("item" => fields + &place + &parts + &tags(it)));
            }
            Sort::Volume => {
                let attachment =
                    it.host.iter().map(|host| {
                    xml!("instanceId" => host, "status" => "attached", "deleteOnTermination" => it.goes_with(host))
                });
                xml!("volumeId" => id, "size" => 10, "status" => state_of(it), "attachmentSet" => all("item", attachment))
            }
            Sort::Interface => {
                let attachment = it
                    .host
                    .iter()
                    .filter(|host| host.starts_with("i-"))
                    .map(|host| xml!("instanceId" => host));
                let groups = all("item", it.uses.iter().map(|group| xml!("groupId" => group)));
                xml!("networkInterfaceId" => id, "description" => name, "vpcId" => vpc, "status" => state_of(it), "groupSet" => groups)
                    + &xml!("requesterManaged" => name.starts_with("ELB "))
                    + &xml!("privateIpAddressesSet" => xml!("item" => xml!("privateIpAddress" => it.tag("model/address"))))
                    + &all("attachment", attachment)
            }
            Sort::SecurityGroup => {
                let rule = |group| xml!("ipProtocol" => "-1", "groups" => xml!("item" => xml!("groupId" => group)));
                xml!("groupId" => id, "groupName" => name, "vpcId" => vpc, "ipPermissions" => all("item", it.rules.iter().map(rule)))
            }
            Sort::LaunchTemplate => xml!("launchTemplateId" => id, "launchTemplateName" => name),
            Sort::Balancer => {
                xml!("LoadBalancerArn" => id, "Type" => "network", "LoadBalancerName" => name, "DNSName" => dns, "VpcId" => vpc, "SecurityGroups" => groups())
            }
            Sort::ClassicBalancer => {
                xml!("LoadBalancerName" => name, "DNSName" => dns, "VPCId" => vpc, "SecurityGroups" => groups())
                    + &xml!("Instances" => all("member", it.targets.iter().map(|id| xml!("InstanceId" => id))))
            }
            Sort::TargetGroup => {
                let balancers = all("member", self.user_of(id).map(|it| &it.id));
                xml!("TargetGroupArn" => id, "TargetGroupName" => name, "VpcId" => vpc, "LoadBalancerArns" => balancers)
            }
            Sort::InstanceProfile => {
                let roles = all("member", it.uses.iter().map(|role| xml!("RoleName" => role)));
                xml!("InstanceProfileName" => name, "Arn" => profile_arn(id), "Path" => "/", "CreateDate" => created, "Roles" => roles)
            }
            Sort::ScalingGroup => {
                let status =
                    all("Status", (it.state == State::Going).then_some("Delete in progress"));
                xml!("AutoScalingGroupName" => name, "VPCZoneIdentifier" => vpc.replace("vpc", "subnet"))
                    + &status
                    + &all(
                        "LaunchTemplate",
                        it.launched_with.iter().map(|id| xml!("LaunchTemplateId" => id)),
                    )
            }
            Sort::Snapshot => xml!("snapshotId" => id, "volumeSize" => 10, "startTime" => created),
            Sort::Endpoint => xml!("vpcEndpointId" => id, "serviceName" => name, "vpcId" => vpc),
            Sort::EndpointService => {
                xml!("serviceId" => id, "networkLoadBalancerArnSet" => all("item", &it.uses))
            }
            Sort::Stack => xml!("StackName" => name, "StackStatus" => "CREATE_COMPLETE"),
            other => panic!("a {other:?} is not listed in this way"),
        };
        own + &tags(it)
    }

    fn read_eks(&self, request: &AwsRequest) -> Result<String, Refusal> {
        let names =
            |sort| self.alive().filter(|it| it.sort == sort).map(|it| &it.name).collect::<Vec<_>>();
        let status = |it: &Thing| if it.state == State::Live { "ACTIVE" } else { "DELETING" };
        if request.action != "ListClusters" && request.param("Id") != "cluster/c2" {
            self.find(CLUSTER, "ResourceNotFoundException")?;
        }
        let answer = match request.action.as_str() {
            "ListClusters" => json!({"clusters": names(Sort::Cluster)}),
            "ListNodegroups" => json!({"nodegroups": names(Sort::NodeGroup)}),
            "ListFargateProfiles" => json!({"fargateProfileNames": names(Sort::FargateProfile)}),
            "ListCapabilities" => {
                let all = self.alive().filter(|it| it.sort == Sort::Capability);
                json!({"capabilities": all.map(|it| json!({"capabilityName": it.name, "status": status(it)})).collect::<Vec<_>>()})
            }
            "DescribeNodegroup" => {
                let it = self.subject_of(request)?;
                let failure = Some(it.tag(FAILURE))
                    .filter(|words| !words.is_empty() && it.state == State::Live);
                json!({"nodegroup": {"status": failure.map_or(status(it), |_| "DELETE_FAILED"), "health": {"issues": [{"message": failure}]}}})
            }
            "DescribeFargateProfile" => {
                json!({"fargateProfile": {"status": status(self.subject_of(request)?)}})
            }
            _ => {
                let it = self.subject_of(request)?;
                json!({"cluster": {
                    "name": it.name, "createdAt": it.created.as_second(), "status": if it.tags.contains_key(FAILURE) { "FAILED" } else { status(it) }, "tags": it.tags,
                    "endpoint": ENDPOINT, "certificateAuthority": {"data": AUTHORITY},
                    "identity": {"oidc": {"issuer": format!("https://{}", issuer_of(&it.name))}},
                    "resourcesVpcConfig": {"vpcId": VPC}, "deletionProtection": it.is_protected,
                }})
            }
        };
        Ok(answer.to_string())
    }

    fn write(&mut self, request: &AwsRequest) -> Result<(), Refusal> {
        let refuse = |code, message: &str| Err((400, code, message.to_owned()));
        match request.action.as_str() {
            "TerminateInstances" | "TerminateInstanceInAutoScalingGroup" => {
                if let Some(id) =
                    request.values("InstanceId").find(|id| self.things[*id].is_protected)
                {
                    return refuse(
                        "OperationNotPermitted",
                        &format!("modify the disableApiTermination attribute of {id}"),
                    );
                }
                request.values("InstanceId").for_each(|id| self.destroy(id));
            }
            "TagResource" | "TagOpenIDConnectProvider" => {
                let id = self.subject_of(request)?.id.clone();
                let [key, value] = ["Tags.member.1.Key", "Tags.member.1.Value"]
                    .map(|it| request.param(it).to_owned());
                self.thing(&id).tags.insert(key, value);
            }
            "CreateTags" => {
                for id in request.values("ResourceId") {
                    self.find(id, "InvalidNetworkInterfaceID.NotFound")?;
                    self.thing(id).tags.insert(
                        request.param("Tag.1.Key").to_owned(),
                        request.param("Tag.1.Value").to_owned(),
                    );
                }
            }
            action => {
                let it = self.subject_of(request)?.clone();
                let has_children = self
                    .alive()
                    .any(|it| matches!(it.sort, Sort::NodeGroup | Sort::FargateProfile));
                match (action, it.sort) {
                    ("RevokeSecurityGroupIngress", _) => {
                        self.thing(&it.id)
                            .rules
                            .retain(|group| request.values("IpPermissions").all(|it| it != group));
                    }
                    ("RemoveRoleFromInstanceProfile", _) => self.thing(&it.id).uses.clear(),
                    _ if it.is_protected => {
                        return refuse("OperationNotPermitted", "it has deletion protection");
                    }
                    (_, Sort::InstanceProfile) if !it.uses.is_empty() => {
                        return refuse("DeleteConflict", "it has a role");
                    }
                    (_, Sort::Volume) if it.host.is_some() => {
                        return refuse("VolumeInUse", "it is attached");
                    }
                    (_, Sort::Interface) if it.host.is_some() => {
                        return refuse("InvalidNetworkInterface.InUse", "it is attached");
                    }
                    (_, Sort::Cluster) if has_children => {
                        return refuse("ResourceInUseException", "it has node groups");
                    }
                    (_, Sort::Cluster) if self.alive().any(|it| it.sort == Sort::Capability) => {
                        return refuse("ResourceInUseException", "it has capabilities");
                    }
                    (_, Sort::Balancer) if self.user_of(&it.id).is_some() => {
                        return refuse("ResourceInUse", "it is associated with another service");
                    }
                    _ if it.sort != Sort::NodeGroup && self.user_of(&it.id).is_some() => {
                        return refuse("DependencyViolation", "it has a dependent object");
                    }
                    _ => self.destroy(&it.id),
                }
            }
        }
        Ok(())
    }

    /// The one thing that a call is about.
    pub(super) fn subject_of(&self, request: &AwsRequest) -> Result<&Thing, Refusal> {
        const NAMED_BY: [(&str, &str, &str); 12] = [
            ("SnapshotId", "", "InvalidSnapshot.NotFound"),
            ("OpenIDConnectProviderArn", "", "NoSuchEntity"),
            ("Id", "", "ResourceNotFoundException"),
            ("VolumeId", "", "InvalidVolume.NotFound"),
            ("NetworkInterfaceId", "", "InvalidNetworkInterfaceID.NotFound"),
            ("GroupId", "", "InvalidGroup.NotFound"),
            ("LaunchTemplateId", "", "InvalidLaunchTemplateId.NotFound"),
            ("LoadBalancerArn", "", "LoadBalancerNotFound"),
            ("TargetGroupArn", "", "TargetGroupNotFound"),
            ("LoadBalancerName", "classic-load-balancer/", "LoadBalancerNotFound"),
            ("InstanceProfileName", "instance-profile/", "NoSuchEntity"),
            ("AutoScalingGroupName", "auto-scaling-group/", "ValidationError"),
        ];
        let Some((param, prefix, code)) =
            NAMED_BY.into_iter().find(|it| !request.param(it.0).is_empty())
        else {
            panic!(
                "the model of AWS has no {}: add it to `subject_of` in {}",
                request.action,
                file!()
            )
        };
        self.find(&format!("{prefix}{}", request.param(param)), code)
    }

    fn find(&self, id: &str, code: &'static str) -> Result<&Thing, Refusal> {
        let message =
            if code == "ValidationError" { "AutoScalingGroup name not found" } else { "not found" };
        self.things.get(id).filter(|it| it.state != State::Gone).ok_or((
            404,
            code,
            message.to_owned(),
        ))
    }
}

fn passes(it: &Thing, filter: &str, values: &[&str]) -> bool {
    match (filter, filter.strip_prefix("tag:")) {
        (_, Some(key)) => values.contains(&it.tag(key)),
        ("tag-key", _) => values.iter().any(|key| it.tags.contains_key(*key)),
        ("instance-state-name" | "status", _) => values.contains(&state_of(it)),
        ("attachment.instance-id", _) => {
            it.host.as_deref().is_some_and(|host| values.contains(&host))
        }
        ("vpc-id", _) => values.contains(&it.vpc),
        ("description", _) => {
            values.iter().any(|start| it.name.starts_with(start.trim_end_matches('*')))
        }
        ("iam-instance-profile.arn", _) => {
            it.launched_with.as_ref().is_some_and(|id| values.contains(&profile_arn(id).as_str()))
        }
        ("addresses.private-ip-address", _) => values.contains(&it.tag("model/address")),
        ("group-id", _) => it.uses.iter().any(|group| values.contains(&group.as_str())),
        _ => values.contains(&it.id.as_str()),
    }
}

fn profile_arn(id: &str) -> String {
    format!("arn:aws:iam::111111111111:{id}")
}

fn state_of(it: &Thing) -> &'static str {
    match (it.sort, it.state) {
        (Sort::Instance, State::Live) => "running",
        (Sort::Instance, State::Going) => "shutting-down",
        (Sort::Instance, State::Gone) => "terminated",
        _ if it.host.is_some() => "in-use",
        _ => "available",
    }
}

pub(super) fn tags(it: &Thing) -> String {
    match it.sort {
        Sort::Instance
        | Sort::Volume
        | Sort::Interface
        | Sort::SecurityGroup
        | Sort::Snapshot
        | Sort::Endpoint
        | Sort::LaunchTemplate => {
            xml!("tagSet" => all("item", it.tags.iter().map(|(key, value)| xml!("key" => key, "value" => value))))
        }
        _ => {
            xml!("Tags" => all("member", it.tags.iter().map(|(key, value)| xml!("Key" => key, "Value" => value))))
        }
    }
}
