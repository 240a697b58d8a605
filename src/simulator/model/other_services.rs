//! CloudWatch Logs, Route 53 with its one zone, and IAM's OIDC providers.

use std::fmt::Write;

use serde_json::{Value, json};

use super::aws_api::{AwsRequest, Refusal, all, tags, xml};
use super::{Sort, Thing, World};

pub fn issuer_of(cluster: &str) -> String {
    format!("oidc.eks.eu-west-1.test/id/{}", cluster.to_uppercase())
}

type Params = Vec<(String, String)>;

/// The service, the action and the parameters, for the two that take no form.
pub fn parse(method: &str, uri: &str, body: &[u8]) -> Option<(&'static str, &'static str, Params)> {
    let with = |key: &str, value: String| vec![(key.to_owned(), value)];
    if uri.contains("/hostedzone") {
        let name = str::from_utf8(body)
            .unwrap()
            .split("<Name>")
            .nth(1)
            .and_then(|it| it.split(".<").next());
        let action = match method {
            "POST" => "ChangeResourceRecordSets",
            _ if uri.contains("/rrset") => "ListResourceRecordSets",
            _ => "ListHostedZones",
        };
        return Some((
            "route53",
            action,
            with("Id", format!("dns/Z1/{}", name.unwrap_or_default())),
        ));
    }
    let body: Value = serde_json::from_slice(body).ok()?;
    if let Some((_, name)) =
        body["resourceArn"].as_str().and_then(|it| it.split_once(":log-group:"))
    {
        let mut params = with("Id", format!("log-group/{name}"));
        let Some((key, value)) = body["tags"].as_object().and_then(|it| it.iter().next()) else {
            return Some(("logs", "ListTagsForResource", params));
        };
        params.extend(with("Tags.member.1.Key", key.clone()));
        params.extend(with("Tags.member.1.Value", value.as_str()?.to_owned()));
        return Some(("logs", "TagResource", params));
    }
    Some(match body["logGroupName"].as_str() {
        Some(name) => ("logs", "DeleteLogGroup", with("Id", format!("log-group/{name}"))),
        None => (
            "logs",
            "DescribeLogGroups",
            with("Prefix", body["logGroupNamePrefix"].as_str()?.to_owned()),
        ),
    })
}

impl World {
    pub(super) fn read_other(&self, request: &AwsRequest) -> Result<String, Refusal> {
        let of = |sort| self.alive().filter(move |it| it.sort == sort);
        Ok(match request.action.as_str() {
            "DescribeLogGroups" => {
                let groups =
                    of(Sort::LogGroup).filter(|it| it.name.starts_with(request.param("Prefix")));
                let describe = |it: &Thing| {
                    let arn =
                        format!("arn:aws:logs:eu-west-1:111111111111:log-group:{}:*", it.name);
                    json!({"logGroupName": it.name, "arn": arn, "deletionProtectionEnabled": it.is_protected})
                };
                json!({"logGroups": groups.map(describe).collect::<Vec<_>>()}).to_string()
            }
            "ListTagsForResource" => json!({"tags": self.subject_of(request)?.tags}).to_string(),
            "ListOpenIDConnectProviders" => {
                xml!("OpenIDConnectProviderList" => all("member", of(Sort::OidcProvider).map(|it| xml!("Arn" => it.id))))
            }
            "GetOpenIDConnectProvider" => tags(self.subject_of(request)?),
            "ListHostedZones" => {
                xml!("HostedZones" => xml!("HostedZone" => xml!("Id" => "/hostedzone/Z1")))
            }
            "ListResourceRecordSets" => {
                xml!("ResourceRecordSets" => all("ResourceRecordSet", of(Sort::DnsRecord).flat_map(record_sets)))
            }
            other => panic!("the model of AWS has no {other}: add it to `read` in aws_api.rs"),
        })
    }
}

/// An alias, and the TXT record that says whose it is.
fn record_sets(it: &Thing) -> [String; 2] {
    let (name, owner) = (&it.name, it.tag("owner"));
    let target = xml!("DNSName" => format!("dualstack.{}.", it.tag("target")));
    let text = xml!("Value" => format!("\"heritage=external-dns,external-dns/owner={owner}\""));
    [
        xml!("Name" => format!("{name}."), "Type" => "A", "AliasTarget" => target),
        xml!("Name" => format!("a-{name}."), "Type" => "TXT", "ResourceRecords" => xml!("ResourceRecord" => text)),
    ]
}
