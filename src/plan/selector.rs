//! Label selectors, spelt as for `kubectl -l`.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

/// A Kubernetes label selector: terms that must all hold. It is never empty, so it never selects
/// everything by accident.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LabelSelector(Vec<Term>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Term {
    key: String,
    /// `None` accepts any value.
    values: Option<Vec<String>>,
    negated: bool,
}

impl LabelSelector {
    /// Whether an object is selected. `label` gives the value that the object has for a key.
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|term| {
            let accepted = |value| {
                term.values.as_ref().is_none_or(|values| values.iter().any(|it| it == value))
            };
            label(&term.key).is_some_and(accepted) != term.negated
        })
    }
}

impl FromStr for LabelSelector {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        terms.map(term).collect::<Option<_>>().map(Self).ok_or(
            "write terms such as `k=v`, `k!=v`, `k`, `!k`, `k in (a,b)` or `k notin (a,b)`, with commas between them",
        )
    }
}

/// Writes a canonical form, which is the same for all spellings of one selector.
impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |Term { key, values, negated }: &Term| match (values, negated) {
            (None, false) => key.clone(),
            (None, true) => format!("!{key}"),
            (Some(values), false) => format!("{key} in ({})", sorted(values.clone())),
            (Some(values), true) => format!("{key} notin ({})", sorted(values.clone())),
        };
        f.write_str(&sorted(self.0.iter().map(spell)))
    }
}

/// Sorts the entries, drops duplicates, and joins the rest with commas.
pub fn sorted(entries: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(BTreeSet::from_iter(entries)).join(",")
}

fn term(text: &str) -> Option<Term> {
    let text = text.trim();
    let (key, values, negated) = if let Some((head, set)) = text.split_once('(') {
        let (key, operator) = head.trim_end().split_once(' ')?;
        let values: Vec<_> = set.strip_suffix(')')?.split(',').map(str::trim).collect();
        let is_valid = matches!(operator.trim(), "in" | "notin") && !values.contains(&"");
        is_valid.then_some((key, Some(values), operator.trim() == "notin"))?
    } else if let Some((key, value)) = text.split_once("!=") {
        (key, Some(vec![value.trim()]), true)
    } else if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
        (key, Some(vec![value.trim()]), false)
    } else {
        text.strip_prefix('!').map_or((text, None, false), |key| (key, None, true))
    };
    let key = key.trim();
    let valid = key.splitn(2, '/').all(is_word)
        && values.iter().flatten().all(|value| value.is_empty() || is_word(value));
    let values = values.map(|values| values.into_iter().map(str::to_owned).collect());
    valid.then(|| Term { key: key.to_owned(), values, negated })
}

fn is_word(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || "-_.".contains(c))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn selects_as_kubectl_does() {
        let labels = [("a", "1"), ("x.io/b", "2"), ("blank", "")];
        let labels = BTreeMap::from(labels);
        let selects = |text: &str| {
            text.parse::<LabelSelector>().unwrap().matches(|key| labels.get(key).copied())
        };
        for text in [
            "a=1",
            "a == 1",
            "a!=2",
            "c!=1",
            "a",
            "!c",
            "blank=",
            "a in (1, 2),x.io/b=2",
            "c notin (1)",
        ] {
            assert!(selects(text), "{text}");
        }
        for text in ["a=2", "a!=1", "c", "!a", "c=", "a=1,c=1", "a notin (1,2)", "c in (1)"] {
            assert!(!selects(text), "{text}");
        }
    }

    #[test]
    fn refuses_what_is_blank_or_malformed() {
        for text in [
            "", " ", ",", "a=1,", "=1", "a=*", "a b", "a in ()", "a in (1", "a on (1)", "!",
            "a=b=c", "a/b/c",
        ] {
            assert!(text.parse::<LabelSelector>().is_err(), "{text:?}");
        }
    }
}
