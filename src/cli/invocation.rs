//! The command line with which this process was started, for a failed run to advise.

use std::env;

/// This process's own command line. Environment variables become flags, since those of a hook are
/// not set in the user's shell.
pub fn rerun<Flags: clap::Args>() -> Vec<String> {
    let command = Flags::augment_args(clap::Command::default());
    let mut words: Vec<_> =
        env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
    let unsaid = command.get_arguments().filter_map(|flag| {
        let name = format!("--{}", flag.get_long()?);
        let value = env::var(flag.get_env()?).ok()?;
        let is_given = words.iter().any(|word| word.split('=').next() == Some(&name));
        (!is_given).then(|| format!("{name}={value}"))
    });
    let unsaid: Vec<_> = unsaid.collect();
    words.splice(end..end, unsaid);
    words
}
