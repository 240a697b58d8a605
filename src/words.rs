//! Small pieces of English for messages.

use std::borrow::Borrow;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

/// `2m`, `1h 30m`, `250ms`.
pub fn span(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX))
}

/// In its largest unit: `40s`, `12m`, `5h`, `31d`.
pub fn age(since: Timestamp, now: Timestamp) -> String {
    match now.duration_since(since).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86400),
    }
}

/// The first few of a list, and how many more there are.
pub fn some_of(names: &[impl Borrow<str>]) -> String {
    const SHOWN: usize = 3;
    match names.split_at_checked(SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{} and {} more", shown.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}

/// `1 instance`, `2 instances`, `3 EC2NodeClasses`.
pub fn counted(count: usize, noun: &str) -> String {
    match noun.strip_suffix('y').filter(|stem| !stem.ends_with(['a', 'e', 'o'])) {
        _ if count == 1 => format!("1 {noun}"),
        Some(stem) => format!("{count} {stem}ies"),
        None if noun.ends_with('s') => format!("{count} {noun}es"),
        None => format!("{count} {noun}s"),
    }
}

/// One of Karpenter's, as [`crate::engine::Subject::pool`] has it.
pub fn pool(name: &str) -> String {
    format!("pool {name}")
}

/// Likewise, a managed node group or an Auto Scaling group.
pub fn group(name: &str) -> String {
    format!("group {name}")
}

/// As one would type it into a shell.
pub fn command_line(words: &[String]) -> String {
    let quoted = |word: &String| {
        // shlex would quote `--cluster=dev` too.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_=+:,./@".contains(c);
        let needs_quotes = word.is_empty() || !word.chars().all(is_plain);
        shlex::try_quote(word)
            .ok()
            .filter(|_| needs_quotes)
            .map_or_else(|| word.clone(), String::from)
    };
    words.iter().map(quoted).collect::<Vec<_>>().join(" ")
}
