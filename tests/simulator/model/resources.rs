//! Fixtures that put balancers, interfaces, templates and groups into a world.

use serde_json::{Value, json};

use super::operators::marks_of;
use super::thing::Sort;
use super::world::World;

impl World {
    /// Adds what the controller makes for a Service or an Ingress, and returns it: a balancer, its
    /// target group and its security group.
    pub fn balancer(&mut self, kind: &str, stack: &str, cluster: &str) -> [String; 3] {
        let (name, tags) = (
            format!("k8s-{}", self.next_number()),
            [("elbv2.k8s.aws/cluster", cluster), (marks_of(kind).1, stack)],
        );
        let ids = [Sort::Balancer, Sort::TargetGroup, Sort::SecurityGroup].map(|sort| {
            let thing = self.make(sort, &name, &tags);
            thing.is_ours = cluster == "c1";
            thing.id.clone()
        });
        self.thing(&ids[0]).uses = ids[1..].to_vec();
        let interface = self.make(Sort::Interface, &format!("ELB net/{name}"), &[]);
        (interface.host, interface.uses, interface.is_ours) =
            (Some(ids[0].clone()), vec![ids[2].clone()], false);
        ids
    }

    /// Adds a Service or an Ingress, and returns its balancer, target group and security group.
    pub fn exposed(&mut self, kind: &str, path: &str) -> [String; 3] {
        let ids = self.balancer(kind, path, "c1");
        self.create(kind, path, &front(kind));
        self.show_address(kind, path, &ids[0]);
        ids
    }

    /// Adds an interface that the CNI has made for the instance, and that will outlive it.
    pub fn interface(&mut self, instance: &str) -> String {
        let thing = self.make(
            Sort::Interface,
            &format!("aws-K8S-{instance}"),
            &[("node.k8s.amazonaws.com/instance_id", instance)],
        );
        thing.host = Some(instance.to_owned());
        thing.id.clone()
    }

    pub fn leaked_interface(&mut self, cluster: &str) -> String {
        let thing = self.make(
            Sort::Interface,
            "aws-K8S-i-0dead",
            &[("cluster.k8s.amazonaws.com/name", cluster)],
        );
        thing.is_ours = cluster == "c1";
        thing.id.clone()
    }

    /// Adds Karpenter's instance profile and launch template for this cluster.
    pub fn launch_resources(&mut self, cluster: &str) {
        let owned = format!("kubernetes.io/cluster/{cluster}");
        let tags = [
            (owned.as_str(), "owned"),
            ("karpenter.k8s.aws/ec2nodeclass", "default"),
            ("topology.kubernetes.io/region", "eu-west-1"),
        ];
        let profile = self.make(Sort::InstanceProfile, &format!("{cluster}_1"), &tags);
        (profile.uses, profile.is_ours) = (vec!["node".to_owned()], cluster == "c1");
        self.make(Sort::LaunchTemplate, "karpenter", &[("karpenter.k8s.aws/cluster", cluster)])
            .is_ours = cluster == "c1";
    }

    /// Adds an Auto Scaling group, and returns its id followed by those of its members.
    pub fn scaling_group(&mut self, cluster: &str, members: usize) -> Vec<String> {
        let (name, owned) =
            (format!("group-{}", self.next_number()), format!("kubernetes.io/cluster/{cluster}"));
        let tags = [(owned.as_str(), "owned"), ("aws:autoscaling:groupName", &name)];
        let mut ids = vec![self.make(Sort::ScalingGroup, &name, &tags[..1]).id.clone()];
        for _ in 0..members {
            let member = self.make(Sort::Instance, "", &tags);
            member.host = Some(ids[0].clone());
            ids.push(member.id.clone());
        }
        ids.iter().filter(|_| cluster != "c1").for_each(|id| self.disown(id));
        ids
    }

    /// Adds a managed node group, and returns its one member.
    pub fn node_group(&mut self, name: &str) -> String {
        let (ids, group) =
            (self.scaling_group("c1", 1), self.make(Sort::NodeGroup, name, &[]).id.clone());
        self.thing(&ids[0]).host = Some(group);
        for id in &ids {
            let tags = [
                ("eks:nodegroup-name", name),
                ("eks:cluster-name", "c1"),
                ("aws:eks:cluster-name", "c1"),
            ];
            self.thing(id).tags.extend(tags.map(|(key, value)| (key.to_owned(), value.to_owned())));
        }
        ids[1].clone()
    }
}

/// The body of a Service or an Ingress that the load balancer controller manages.
pub fn front(kind: &str) -> Value {
    json!({"metadata": {"finalizers": [marks_of(kind).0]}, "spec": {"type": "LoadBalancer"}})
}
