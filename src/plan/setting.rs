//! Spells out a `--set` flag, for advice that tells the user which key to change.

use toml::Value;

/// The flag that sets `path` to `value`, quoted for a shell: `--set
/// 'step.drain.force_after="10m"'`.
pub fn setting(path: &[&str], value: impl Into<Value>) -> String {
    let is_bare = |key: &str| key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let key =
        |key: &&str| if is_bare(key) { (*key).to_owned() } else { Value::from(*key).to_string() };
    let line = format!("{}={}", path.iter().map(key).collect::<Vec<_>>().join("."), value.into());
    format!("--set '{}'", line.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_and_the_parser_give_back_any_steps_name() {
        for name in ["drain", "two words", "a.b", "it's", "say \"$(hi)\""] {
            let words = shlex::split(&setting(&["step", name, "also"], vec!["volumes"])).unwrap();
            let table: toml::Table = words[1].parse().unwrap();
            assert_eq!((words.len(), &table["step"][name]["also"][0]), (2, &"volumes".into()));
        }
    }
}
