//! A request to the API server, read from its HTTP form.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::basics::Reply;
use super::object::KINDS;

/// A parsed request to the Kubernetes API server.
pub struct KubeRequest {
    /// `LIST`, `WATCH`, `GET`, `DISCOVER`, `POST`, `PATCH`, `DELETE` or `EVICT`.
    pub verb: &'static str,
    pub plural: String,
    /// The kind that `plural` names, or empty if the model never has an object of it.
    pub kind: &'static str,
    pub namespace: String,
    /// `namespace/name`, or the name alone. For discovery, the API version.
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub body: Value,
}

impl KubeRequest {
    pub fn parse(head: &http::request::Parts, body: &[u8]) -> Self {
        let query = head.uri.query().unwrap_or_default().as_bytes();
        let query: BTreeMap<_, _> = url::form_urlencoded::parse(query).into_owned().collect();
        let parts: Vec<_> = head.uri.path().split('/').skip(1).collect();
        let (root, rest) = parts.split_at(if parts[0] == "api" { 2 } else { 3 });
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", rest),
        };
        let verb = match (head.method.as_str(), rest.len()) {
            (_, 0) => "DISCOVER",
            ("GET", 1) if query.contains_key("watch") => "WATCH",
            ("GET", 1) => "LIST",
            ("POST", 3) => "EVICT",
            (method, _) => {
                ["GET", "POST", "PATCH", "DELETE"].into_iter().find(|it| *it == method).unwrap()
            }
        };
        let path = match rest {
            [] => root[1..].join("/"),
            [_] => String::new(),
            [_, name, ..] if namespace.is_empty() => (*name).to_owned(),
            [_, name, ..] => format!("{namespace}/{name}"),
        };
        let plural = rest.first().copied().unwrap_or_default().to_owned();
        let kind = KINDS.iter().find(|it| it.1 == plural).map_or("", |it| it.0);
        let body = serde_json::from_slice(body).unwrap_or_default();
        Self { verb, plural, kind, namespace: namespace.to_owned(), path, query, body }
    }

    pub fn is_write(&self) -> bool {
        matches!(self.verb, "POST" | "PATCH" | "DELETE" | "EVICT")
    }

    /// The `DeleteOptions` of a delete or an eviction.
    pub fn options(&self) -> &Value {
        self.body.get("deleteOptions").unwrap_or(&self.body)
    }

    pub fn refusal(status: u16, reason: &str, message: &str) -> Reply {
        refusal(status, reason, message, &Value::Null)
    }
}

pub fn refusal(status: u16, reason: &str, message: &str, details: &Value) -> Reply {
    let body = json!({"kind": "Status", "status": "Failure", "code": status, "reason": reason, "message": message, "details": details});
    Reply { status, body: body.to_string() }
}
