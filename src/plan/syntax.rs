//! Parses TOML, and guesses at the cause where that fails.

use toml::Spanned;
use toml::de::DeTable;

use super::problem::{Code, Problem};

const MOST_VALUES: usize = 50_000;

pub fn parse(text: &str) -> Result<Spanned<DeTable<'_>>, Problem> {
    // Each key or value costs the parser hundreds of bytes, so they are counted before it starts.
    let code = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    if code.flat_map(|line| line.matches(['[', '{', '.', ',', '='])).count() > MOST_VALUES {
        let message =
            format!("the plan is nested too deeply, or has over {MOST_VALUES} keys and values");
        return Err(Problem::new(Code::TooLarge, message, "check that this is the file you meant"));
    }
    DeTable::parse(text).map_err(|error| syntax(&error, text))
}

fn syntax(error: &toml::de::Error, text: &str) -> Problem {
    let span = error.span().unwrap_or(0..0);
    let start = text.get(..span.start).and_then(|before| before.rfind('\n')).map_or(0, |at| at + 1);
    let line = text.get(start..).and_then(|rest| rest.lines().next()).unwrap_or_default().trim();
    let key = line.split('=').next().unwrap_or_default();
    let help = if line.contains(['“', '”', '‘', '’']) {
        "replace the curly quotes with straight ones"
    } else if line.contains('\r') {
        "its lines end in a carriage return alone; save it with LF or CRLF line endings"
    } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        "this line has a no-break space, as pasting from a web page can leave; retype its spaces"
    } else if line.starts_with("```") {
        "remove the Markdown fence around the plan"
    } else if error.message().contains("recurs") {
        "it is nested too deeply: no key of a plan lies more than four tables down"
    } else if key.trim_end().ends_with("account") {
        "put all 12 digits in double quotes"
    } else if line.starts_with('{') {
        "this looks like JSON, and a plan is TOML: `[step.NAME]` headers and `key = value` lines"
    } else if line == "---" || key.contains(':') {
        "this looks like YAML, and a plan is TOML: `[step.NAME]` headers and `key = value` lines"
    } else if key.ends_with('{') {
        "this looks like HCL, and a plan is TOML: `[step.NAME]` headers and `key = value` lines"
    } else {
        "a plan is TOML: strings and durations go in double quotes, and each key stands once"
    };
    Code::Syntax.at(span, format!("not valid TOML: {}", error.message()), help)
}
