//! Reads one TOML table key by key, going on past mistakes.

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::names::nearest;
use super::problem::{Code, Problems, Span};
use super::value::{Raw, Value, wrong_type};

/// A reader of one table of a plan. It reports mistakes to `problems`, and remembers which keys
/// were asked for, so that [`Self::finish`] can report all others.
pub struct Table<'a> {
    /// The table's full name, as in a header: `step.drain.select`.
    path: String,
    /// The last part of the path. For a step's table, this is the step's name.
    pub name: String,
    /// Where the table's name stands in the plan's text.
    pub span: Span,
    pub problems: &'a Problems,
    entries: &'a DeTable<'a>,
    /// The keys that have been asked for, whether the table has them or not.
    asked: Vec<&'static str>,
}

impl<'a> Table<'a> {
    pub fn root(entries: &'a DeTable<'a>, problems: &'a Problems) -> Self {
        Self {
            path: String::new(),
            name: String::new(),
            span: 0..0,
            problems,
            entries,
            asked: Vec::new(),
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.entries.keys().map(|key| key.get_ref().as_ref())
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    /// Reads a key's value. `None` if the key is absent, or wrong and now reported.
    pub fn get<T: Value>(&mut self, key: &'static str) -> Option<T> {
        self.asked.push(key);
        let value = self.entries.get(key)?;
        T::read(value).map_err(|problem| self.problems.add(problem)).ok()
    }

    /// As [`Self::get`], but absence is a problem too, which `help` tells how to mend.
    pub fn require<T: Value>(&mut self, key: &'static str, help: &str) -> Option<T> {
        if !self.has(key) {
            let message = format!("{} has no `{key}`", self.place());
            self.problems.add(Code::MissingKey.at(self.span.clone(), message, help));
        }
        self.get(key)
    }

    pub fn table(&mut self, key: &'static str) -> Option<Self> {
        self.asked.push(key);
        let (name, value) = self.entries.get_key_value(key)?;
        self.child(name, value)
    }

    /// The tables in this one, by name, for a table such as `step` whose keys the author chooses.
    pub fn children(&self) -> impl Iterator<Item = (&'a str, Self)> {
        self.entries
            .iter()
            .filter_map(|(name, value)| Some((name.get_ref().as_ref(), self.child(name, value)?)))
    }

    /// Reports every key that nobody asked for.
    pub fn finish(self) {
        for key in self.entries.keys().filter(|key| !self.asked.contains(&key.get_ref().as_ref())) {
            let help = match nearest(key.get_ref(), &self.asked) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("remove it; the keys here are {}", self.asked.join(", ")),
            };
            let message = format!("unknown key `{}` in {}", key.get_ref(), self.place());
            self.problems.add(Code::UnknownKey.at(key.span(), message, help));
        }
    }

    fn place(&self) -> String {
        if self.path.is_empty() { "the plan".to_owned() } else { format!("[{}]", self.path) }
    }

    fn child(&self, key: &Spanned<DeString<'_>>, value: &'a Raw<'a>) -> Option<Self> {
        let name = key.get_ref().to_string();
        let path =
            if self.path.is_empty() { name.clone() } else { format!("{}.{name}", self.path) };
        let DeValue::Table(entries) = value.get_ref() else {
            let header = if path == "step" { "step.NAME" } else { &path };
            self.problems.add(wrong_type(value, "a table", &format!("start it with [{header}]")));
            return None;
        };
        Some(Self { path, name, span: key.span(), ..Self::root(entries, self.problems) })
    }
}
