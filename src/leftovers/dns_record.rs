//! The Route 53 records that external-dns has made for a host name, with the TXT records that say
//! so.
//!
//! The owner id of an external-dns need not be the cluster's name, and is `default` for many. So
//! the proof is the target: a load balancer that this run has seen to be the cluster's. A record
//! has no tags that could outlive that proof, so it is deleted just before its balancer.
//!
//! A record that points at such a balancer, and that no TXT record vouches for, is only named.
//! Zones in which external-dns cannot write are not read.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_route53::types::{
    AliasTarget, Change, ChangeAction, ChangeBatch, GeoLocation, HostedZone, ResourceRecordSet,
    RrType,
};
use serde_json::{Value, json};

use super::kind::{
    Calls, DeleteRequest, Detail, Family, Readiness, Resource, ResourceKind, Surroundings,
};
use super::sources;
use crate::aws::{Aws, Registry, Scope, ZoneSummary, flattened};
use crate::engine::{Fault, Operation, Quota};
use crate::item::{Status, Veto};
use crate::words::command_line;

/// An account gets five calls a second, and external-dns needs some of them.
const QUOTA: Quota = Quota { burst: 3, per_second: 3 };
const LIST_ZONES: Operation = Operation::sharing("route53:ListHostedZones", "route53", QUOTA);
const LIST: Operation = Operation::sharing("route53:ListResourceRecordSets", "route53", QUOTA);
const CHANGE: Operation = Operation::sharing("route53:ChangeResourceRecordSets", "route53", QUOTA);

/// The most zones that are read only to name records. At three calls a second, they take ten seconds.
pub const MOST_ZONES_UNASKED: usize = 30;

pub static KIND: ResourceKind = ResourceKind {
    reads: &[LIST_ZONES, LIST],
    writes: &[CHANGE],
    ..ResourceKind::on_request("dns-records", "DNS record", Family("DNS records"), |aws, scope| {
        Box::pin(list(aws, scope))
    })
};

/// The detail of one host name: its address records, and the TXT records that vouch for them.
#[derive(Debug)]
pub struct DnsRecord {
    zone: String,
    /// The owner ids in its TXT records. With more than one, the host is disputed. With none,
    /// nothing shows who has made it.
    pub owners: BTreeSet<String>,
    targets: BTreeSet<String>,
    sets: Vec<ResourceRecordSet>,
}

impl DnsRecord {
    pub fn points_at(&self, balancer: &Resource) -> bool {
        sources::address(balancer)
            .is_some_and(|address| self.targets.contains(&address.to_lowercase()))
    }

    /// The command that deletes it by hand. Route 53 deletes a record only if it is given every
    /// field.
    fn command(&self) -> String {
        let change = |set| json!({"Action": "DELETE", "ResourceRecordSet": as_json(set)});
        let batch = json!({"Changes": self.sets.iter().map(change).collect::<Vec<_>>()});
        let start = "aws route53 change-resource-record-sets --hosted-zone-id";
        format!("{start} {} --change-batch {}", self.zone, command_line(&[batch.to_string()]))
    }
}

fn as_json(set: &ResourceRecordSet) -> Value {
    let alias = |it: &AliasTarget| json!({"HostedZoneId": it.hosted_zone_id, "DNSName": it.dns_name, "EvaluateTargetHealth": it.evaluate_target_health});
    let place = |it: &GeoLocation| json!({"ContinentCode": it.continent_code, "CountryCode": it.country_code, "SubdivisionCode": it.subdivision_code});
    let values: Vec<_> =
        set.resource_records().iter().map(|it| json!({"Value": it.value})).collect();
    let fields = json!({
    "Name": set.name, "Type": set.r#type.as_str(), "TTL": set.ttl,
    "ResourceRecords": Some(values).filter(|it| !it.is_empty()), "AliasTarget": set.alias_target().map(alias),
    "SetIdentifier": set.set_identifier, "Weight": set.weight, "GeoLocation": set.geo_location().map(place),
    "Region": set.region().map(ToString::to_string), "Failover": set.failover().map(ToString::to_string),
    "MultiValueAnswer": set.multi_value_answer, "HealthCheckId": set.health_check_id,
    });
    // A merge leaves out what is null.
    let mut set = json!({});
    json_patch::merge(&mut set, &fields);
    set
}

impl Detail for DnsRecord {
    fn kind(&self) -> &'static ResourceKind {
        &KIND
    }

    fn prove(&self, _: &Resource, scope: &Scope) -> Result<(), Veto> {
        let facts = scope.facts.borrow();
        let command = self.command();
        // With no external-dns left to ask, the target alone decides.
        let own: BTreeSet<_> =
            facts.registries.iter().flatten().map(|it| it.owner.clone()).collect();
        let why = if self.owners.is_empty() {
            "it points at a load balancer of the cluster's, and no TXT record shows that external-dns has made it"
        } else if self.owners.len() > 1 || !(own.is_empty() || self.owners.is_subset(&own)) {
            "another external-dns than the cluster's owns it"
        } else if self.targets.is_empty() || !self.targets.is_subset(&facts.addresses) {
            "external-dns has made it, and this run has not seen its target to be the cluster's"
        } else {
            let why = "it is left to external-dns, which deletes it only with `--policy=sync`";
            return KIND.if_requested_in_time(scope, why, command);
        };
        Err(Veto::Spared { why: why.to_owned(), command })
    }

    fn awaits_cluster(&self, _: &Resource) -> bool {
        false
    }

    /// A balancer that stays must stay reachable.
    fn readiness(&self, _: &Resource, around: Surroundings<'_>) -> Readiness {
        let target = around.listed.iter().find(|it| self.points_at(it));
        match target.map(|balancer| &balancer.id) {
            None => Readiness::FREE,
            Some(id) if around.is_owned(id) => {
                Readiness::stays(Status::Queued, format!("delete, just before {id}"))
            }
            Some(id) => Readiness::stays(Status::Kept, format!("it points at {id}, which stays")),
        }
    }

    /// Deletes all its records in one batch, which Route 53 refuses whole if any value has changed
    /// since it was read.
    fn delete<'a>(
        &'a self,
        DeleteRequest { aws, permit, it, .. }: DeleteRequest<'a>,
    ) -> Calls<'a, ()> {
        Box::pin(async move {
            let delete = |set| {
                Change::builder().action(ChangeAction::Delete).resource_record_set(set).build()
            };
            let changes: Result<_, _> = self.sets.iter().cloned().map(delete).collect();
            let batch = changes
                .and_then(|changes| ChangeBatch::builder().set_changes(Some(changes)).build())
                .map_err(|error| Fault::permanent(error.to_string()))?;
            let request = aws.route53.change_resource_record_sets().hosted_zone_id(&self.zone);
            aws.send(permit, CHANGE.on(&it.name), request.change_batch(batch).send()).await
        })
    }

    fn concerns(&self, _: &Resource, scope: &Scope) -> bool {
        may_concern(&self.targets, &self.owners, scope)
    }

    fn about(&self, _: &Resource) -> String {
        let join = |all: &BTreeSet<String>| Vec::from_iter(all.clone()).join(", ");
        let owner = if self.owners.is_empty() { "unknown".to_owned() } else { join(&self.owners) };
        format!("to {}, owner {owner}", join(&self.targets))
    }
}

fn may_concern(targets: &BTreeSet<String>, owners: &BTreeSet<String>, scope: &Scope) -> bool {
    let facts = scope.facts.borrow();
    let registered = facts.registries.iter().flatten().map(|it| it.owner.as_str());
    let ids = registered.chain([scope.cluster_name()]);
    !targets.is_disjoint(&facts.addresses)
        || ids.filter(|id| *id != "default").any(|id| owners.contains(id))
}

/// Whether the cluster may have had an external-dns, or the plan asks for its records anyway.
pub fn may_be_listed(scope: &Scope) -> bool {
    KIND.is_requested(&scope.options.also)
        || scope.facts.borrow().registries.as_ref().is_none_or(|all| !all.is_empty())
}

async fn list(aws: &Aws, scope: Option<&Scope>) -> Result<Vec<Resource>, Fault> {
    let Some(scope) = scope else { return Ok(Vec::new()) };
    let most = if KIND.is_requested(&scope.options.also) { usize::MAX } else { MOST_ZONES_UNASKED };
    list_within(aws, scope, most).await?.ok_or_else(|| {
        Fault::permanent(format!("external-dns may write in more than {most} hosted zones"))
    })
}

/// Lists the hosts in each zone that may have something of the cluster's. `None` if there are more
/// than `most` such zones.
pub async fn list_within(
    aws: &Aws,
    scope: &Scope,
    most: usize,
) -> Result<Option<Vec<Resource>>, Fault> {
    let (seen, may_have_records) = {
        let facts = scope.facts.borrow();
        let has_a_balancer = !(facts.addresses.is_empty() && facts.source_keys.is_empty());
        // An earlier run may have deleted the last balancer, and not its records.
        (facts.registries.clone(), has_a_balancer || !facts.is_first_run)
    };
    if !may_be_listed(scope) || (seen.is_some() && !may_have_records) {
        return Ok(Some(Vec::new()));
    }
    let mut registries: Vec<_> = seen.into_iter().flatten().collect();
    let mut zones = aws
        .pages(LIST_ZONES, async |marker| {
            let page = aws.route53.list_hosted_zones().set_marker(marker).send().await?;
            Ok((Some(page.hosted_zones), page.next_marker.filter(|_| page.is_truncated)))
        })
        .await?;
    zones.retain(|zone| is_worth_reading(zone, &registries, scope));
    if zones.len() > most {
        return Ok(None);
    }
    registries.push(Registry::default());
    flattened(zones.iter().map(async |zone| {
        let id = zone.id.trim_start_matches("/hostedzone/");
        let sets = Fault::unless_gone(sets_in(aws, id).await)?.unwrap_or_default();
        let hosts = hosts(id, &sets, &registries);
        let records = || hosts.iter().filter_map(Resource::detail::<DnsRecord>);
        let summary = ZoneSummary {
            record_sets: zone.resource_record_set_count,
            targets: records().flat_map(|it| it.targets.clone()).collect(),
            owners: records().flat_map(|it| it.owners.clone()).collect(),
        };
        scope.facts.borrow_mut().zones.insert(zone.id.clone(), summary);
        Ok(hosts)
    }))
    .await
    .map(Some)
}

fn is_worth_reading(zone: &HostedZone, registries: &[Registry], scope: &Scope) -> bool {
    let name = zone.name.trim_end_matches('.').to_lowercase();
    let is_near = |domain: &String| name.ends_with(domain) || domain.ends_with(&name);
    let may_write_in_it = |it: &Registry| it.domains.is_empty() || it.domains.iter().any(is_near);
    let facts = scope.facts.borrow();
    let is_known_to_be_a_strangers = facts.zones.get(&zone.id).is_some_and(|it| {
        it.record_sets.is_some()
            && it.record_sets == zone.resource_record_set_count
            && registries.iter().all(|registry| !it.owners.contains(&registry.owner))
            && !may_concern(&it.targets, &it.owners, scope)
    });
    // Every zone has its NS and its SOA.
    zone.resource_record_set_count.is_none_or(|count| count > 2)
        && (registries.is_empty() || registries.iter().any(may_write_in_it))
        && !is_known_to_be_a_strangers
}

async fn sets_in(aws: &Aws, zone: &str) -> Result<Vec<ResourceRecordSet>, Fault> {
    aws.pages(LIST, async |token| {
        // A page starts at a name, a type and a set's identifier. Only the last can hold a space.
        let mut start = token.iter().flat_map(|it| it.splitn(3, ' ')).map(str::to_owned);
        let request = aws
            .route53
            .list_resource_record_sets()
            .hosted_zone_id(zone)
            .set_start_record_name(start.next())
            .set_start_record_type(start.next().map(|it| it.as_str().into()))
            .set_start_record_identifier(start.next());
        let page = request.send().await?;
        let next = [
            page.next_record_name,
            page.next_record_type.map(|it| it.to_string()),
            page.next_record_identifier,
        ];
        let next =
            page.is_truncated.then(|| next.into_iter().flatten().collect::<Vec<_>>().join(" "));
        Ok((Some(page.resource_record_sets), next))
    })
    .await
}

/// Each host that a TXT record of external-dns vouches for, or that points at a load balancer.
pub(super) fn hosts(
    zone: &str,
    sets: &[ResourceRecordSet],
    registries: &[Registry],
) -> Vec<Resource> {
    let (mut addresses, mut texts) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    for set in sets {
        let key = (set.name.to_lowercase(), set.set_identifier());
        if matches!(set.r#type, RrType::A | RrType::Aaaa | RrType::Cname) {
            addresses.entry(key).or_default().push(set);
        } else if let Some(owner) = owner_in(set) {
            texts.insert(key, (set, owner));
        }
    }
    let host = |((name, variant), sets): (&(String, Option<&str>), &Vec<&ResourceRecordSet>)| {
        let names: BTreeSet<_> = registries.iter().flat_map(|it| text_names(name, it)).collect();
        // `a-b.example.com` may be a host in its own right, with a TXT record in the old form.
        let names = names
            .into_iter()
            .filter(|it| it == name || !addresses.contains_key(&(it.clone(), *variant)));
        let (vouching, owners): (Vec<_>, BTreeSet<_>) =
            names.filter_map(|name| texts.get(&(name, *variant)).cloned()).unzip();
        let record = DnsRecord {
            zone: zone.to_owned(),
            owners,
            targets: sets.iter().flat_map(|it| targets_of(it)).collect(),
            sets: sets.iter().copied().chain(vouching).cloned().collect(),
        };
        if record.owners.is_empty() && !record.targets.iter().any(|it| it.contains(".elb.")) {
            return None;
        }
        let name = name.trim_end_matches('.');
        let variant = variant.map(|it| format!("/{it}")).unwrap_or_default();
        Some(Resource::new(format!("dns/{zone}/{name}{variant}"), name.to_owned(), record))
    };
    addresses.iter().filter_map(host).collect()
}

/// The owner id in a TXT record of external-dns. `None` for a set that holds anybody else's text.
fn owner_in(set: &ResourceRecordSet) -> Option<String> {
    let [record] = set.resource_records() else { return None };
    let mut fields = record.value.trim_matches('"').split(',');
    (set.r#type == RrType::Txt && fields.next() == Some("heritage=external-dns"))
        .then(|| fields.find_map(|it| it.strip_prefix("external-dns/owner=")).map(str::to_owned))?
}

/// The names that a host's TXT record may have: the old form, and the new one for each record type.
fn text_names(host: &str, Registry { prefix, suffix, wildcard, .. }: &Registry) -> [String; 4] {
    const TYPE: &str = "%{record_type}";
    let (label, rest) = host.split_once('.').unwrap_or((host, ""));
    // Route 53 lists a `*` in octal.
    let is_replaced = ["*", r"\052"].contains(&label) && !wildcard.is_empty();
    let label = if is_replaced { wildcard } else { label };
    let has_template = prefix.contains(TYPE) || suffix.contains(TYPE);
    ["", "a", "aaaa", "cname"].map(|of| {
        let lead = if has_template || of.is_empty() { String::new() } else { format!("{of}-") };
        format!("{prefix}{lead}{label}{suffix}.{rest}").replace(TYPE, of).to_lowercase()
    })
}

fn targets_of(set: &ResourceRecordSet) -> impl Iterator<Item = String> {
    let values = set.resource_records().iter().map(|it| &it.value);
    let names = values.chain(set.alias_target().map(|it| &it.dns_name));
    names.map(|it| {
        it.to_lowercase().trim_start_matches("dualstack.").trim_end_matches('.').to_owned()
    })
}
