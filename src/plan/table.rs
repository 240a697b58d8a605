//! Reads one TOML table key by key, going on past mistakes.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::names::nearest;
use super::problem::{Code, Problem, Problems, Span};
use super::value::{Value, wrong_type};

pub struct Table<'a> {
    /// As the author would write it in a header: `step.drain.select`.
    pub path: String,
    /// The last part of that.
    pub name: String,
    /// Where its name stands.
    pub span: Span,
    pub problems: &'a Problems,
    entries: &'a DeTable<'a>,
    known: Vec<&'static str>,
}

impl<'a> Table<'a> {
    pub fn root(entries: &'a DeTable<'a>, problems: &'a Problems) -> Self {
        Self {
            path: String::new(),
            name: String::new(),
            span: 0..0,
            problems,
            entries,
            known: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.entries.keys().map(|key| key.get_ref().as_ref())
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    /// `None` if the key is absent, or wrong and now reported.
    pub fn get<T: Value>(&mut self, key: &'static str) -> Option<T> {
        self.known.push(key);
        let value = self.entries.get(key)?;
        T::read(value).map_err(|problem| self.problems.add(problem)).ok()
    }

    /// As [`Self::get`], but absence is a problem too, which `help` tells how to mend.
    pub fn require<T: Value>(&mut self, key: &'static str, help: &str) -> Option<T> {
        if !self.has(key) {
            let message = format!("{} has no `{key}`", self.place());
            self.problems.add(Problem::new(Code::MissingKey, message, help).at(self.span.clone()));
        }
        self.get(key)
    }

    pub fn table(&mut self, key: &'static str) -> Option<Self> {
        self.known.push(key);
        let (name, value) = self.entries.get_key_value(key)?;
        self.child(name.get_ref(), name.span(), value)
    }

    /// For a table whose keys are names that the author chose.
    pub fn children(&self) -> impl Iterator<Item = (&'a str, Self)> {
        self.entries.iter().filter_map(|(name, value)| {
            Some((name.get_ref().as_ref(), self.child(name.get_ref(), name.span(), value)?))
        })
    }

    /// Reports every key that nobody asked for.
    pub fn finish(self) {
        for key in self.entries.keys().filter(|key| !self.known.contains(&key.get_ref().as_ref())) {
            let help = match nearest(key.get_ref(), &self.known) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("remove it; the keys here are {}", self.known.join(", ")),
            };
            let message = format!("unknown key `{}` in {}", key.get_ref(), self.place());
            self.problems.add(Problem::new(Code::UnknownKey, message, help).at(key.span()));
        }
    }

    fn place(&self) -> String {
        if self.path.is_empty() { "the plan".to_owned() } else { format!("[{}]", self.path) }
    }

    fn child(&self, name: &str, span: Span, value: &'a Spanned<DeValue<'a>>) -> Option<Self> {
        let path =
            if self.path.is_empty() { name.to_owned() } else { format!("{}.{name}", self.path) };
        let DeValue::Table(entries) = value.get_ref() else {
            let header = if path == "step" { "step.NAME" } else { &path };
            self.problems.add(wrong_type(value, "a table", &format!("start it with [{header}]")));
            return None;
        };
        Some(Self {
            path,
            name: name.to_owned(),
            span,
            problems: self.problems,
            entries,
            known: Vec::new(),
        })
    }
}
