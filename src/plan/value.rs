//! The types that a plan's keys can have.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use jiff::SignedDuration;
use toml::Spanned;
use toml::de::DeValue;

use super::names::{Account, ClusterRef, Region, Vpc, nearest};
use super::problem::{Code, Problem};
use super::selector::LabelSelector;
use crate::engine::OnFailure;

const LONGEST_DURATION: Duration = Duration::from_hours(24 * 365);

pub type Raw<'a> = Spanned<DeValue<'a>>;

pub trait Value: Sized {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem>;
}

pub fn wrong_type(raw: &Raw<'_>, expected: &str, help: &str) -> Problem {
    let message =
        format!("expected {expected}, found a value of type {}", raw.get_ref().type_str());
    Problem::new(Code::BadValue, message, help).at(raw.span())
}

pub fn text<'a>(raw: &'a Raw<'_>) -> Result<&'a str, Problem> {
    raw.get_ref()
        .as_str()
        .ok_or_else(|| wrong_type(raw, "a string", "put one value in double quotes"))
}

/// A string that is one of a few words.
pub fn choice<T: Copy>(raw: &Raw<'_>, what: &str, words: &[(&str, T)]) -> Result<T, Problem> {
    let given = text(raw)?;
    words.iter().find(|(word, _)| *word == given).map(|(_, value)| *value).ok_or_else(|| {
        let words: Vec<_> = words.iter().map(|(word, _)| *word).collect();
        let help = match nearest(given, &words) {
            Some(near) => format!("did you mean \"{near}\"?"),
            None => format!("use one of {}", words.join(", ")),
        };
        Problem::new(Code::BadValue, format!("unknown {what} {given:?}"), help).at(raw.span())
    })
}

/// A string with a grammar of its own, whose error states the rule.
pub fn parsed<T: FromStr<Err = &'static str>>(raw: &Raw<'_>, what: &str) -> Result<T, Problem> {
    let given = text(raw)?;
    let refuse = |rule| Problem::new(Code::BadValue, format!("{given:?} is not {what}"), rule);
    given.parse().map_err(|rule| refuse(rule).at(raw.span()))
}

impl<T: Value> Value for Spanned<T> {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        Ok(Self::new(raw.span(), T::read(raw)?))
    }
}

/// Never blank: a blank is what an unset variable leaves in a generated plan.
impl Value for String {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        let given = text(raw)?;
        if given.trim().is_empty() {
            let help = "fill it in, or remove it";
            return Err(Problem::new(Code::BadValue, "this string is blank", help).at(raw.span()));
        }
        Ok(given.to_owned())
    }
}

impl Value for bool {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        raw.get_ref()
            .as_bool()
            .ok_or_else(|| wrong_type(raw, "true or false", "write it without quotes"))
    }
}

impl Value for u32 {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        let help = "write a whole number from 0 up, without quotes";
        let number = raw.get_ref().as_integer().ok_or_else(|| wrong_type(raw, "a number", help))?;
        Self::from_str_radix(number.as_str(), number.radix()).map_err(|_| {
            Problem::new(Code::BadValue, format!("{number} is out of range"), help).at(raw.span())
        })
    }
}

impl Value for NonZeroU32 {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        let help = "write a number from 1 up, or remove the key for no limit";
        Self::new(u32::read(raw)?)
            .ok_or_else(|| Problem::new(Code::BadValue, "this cannot be zero", help).at(raw.span()))
    }
}

impl<T: Value> Value for Vec<T> {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        let help = "put it in square brackets: [\"a\", \"b\"]";
        let list = raw.get_ref().as_array().ok_or_else(|| wrong_type(raw, "a list", help))?;
        list.iter().map(T::read).collect()
    }
}

/// A list that narrows something down, so that an empty one is a mistake.
pub struct NonEmpty<T>(pub Vec<T>);

impl<T: Value> Value for NonEmpty<T> {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        let list = Vec::read(raw)?;
        if list.is_empty() {
            let help = "name at least one entry, or remove the key";
            return Err(Problem::new(Code::EmptySelect, "this list is empty", help).at(raw.span()));
        }
        Ok(Self(list))
    }
}

/// Tags. An empty table would look like a guard and check nothing.
impl Value for BTreeMap<String, String> {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        let help = "write tags as { env = \"ci\" }, or remove the key";
        let tags = raw.get_ref().as_table().ok_or_else(|| wrong_type(raw, "a table", help))?;
        if tags.is_empty() {
            return Err(
                Problem::new(Code::BadValue, "this table names no tag", help).at(raw.span())
            );
        }
        tags.iter()
            .map(|(key, value)| Ok((key.get_ref().to_string(), text(value)?.to_owned())))
            .collect()
    }
}

impl Value for Duration {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        let help = "write a number with h, m, s or ms, in quotes: \"90s\", \"20m\", \"1h30m\"";
        let refuse =
            |message: String| Problem::new(Code::BadDuration, message, help).at(raw.span());
        let Some(given) = raw.get_ref().as_str() else {
            return Err(refuse("a duration needs a unit, and quotes".to_owned()));
        };
        duration(given)
            .ok_or_else(|| refuse(format!("{given:?} is not a duration between zero and a year")))
    }
}

pub fn duration(text: &str) -> Option<Duration> {
    let signed = text.trim().parse::<SignedDuration>().ok()?;
    Duration::try_from(signed).ok().filter(|duration| *duration <= LONGEST_DURATION)
}

/// A duration for which zero would mean "never try" or "never pause".
pub struct Positive(pub Duration);

impl Value for Positive {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        let duration = Duration::read(raw)?;
        if duration.is_zero() {
            let help = "give it a length, or remove the key for the default";
            return Err(Problem::new(Code::BadDuration, "this cannot be zero", help).at(raw.span()));
        }
        Ok(Self(duration))
    }
}

impl Value for OnFailure {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        choice(raw, "on_failure", &[("block", Self::Block), ("continue", Self::Continue)])
    }
}

impl Value for ClusterRef {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        parsed(raw, "a cluster's name or ARN")
            .map_err(|it| Problem { code: Code::BadClusterName, ..it })
    }
}

impl Value for Region {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        parsed(raw, "a region")
    }
}

impl Value for Account {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        if raw.get_ref().is_integer() {
            return Err(wrong_type(
                raw,
                "a string",
                "quote all 12 digits: a number loses leading zeros",
            ));
        }
        parsed(raw, "an account id")
    }
}

impl Value for LabelSelector {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        parsed(raw, "a label selector")
    }
}

impl Value for Vpc {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        parsed(raw, "a VPC")
    }
}
