//! Escaping for each output format. Names, tags and messages come from a cluster or from AWS, and
//! must stay mere text wherever they go.

use std::fmt::Write;

/// Whether a character moves the cursor, ends a line or reorders what is shown.
fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes one line for a terminal or a workflow's log.
pub fn line(text: &str) -> String {
    let shown = |c: char| if is_active(c) { c.escape_default().to_string() } else { c.to_string() };
    defused(&if text.contains(is_active) {
        text.chars().map(shown).collect()
    } else {
        text.to_owned()
    })
}

/// Escapes text line by line, and keeps its line breaks.
pub fn lines(text: &str) -> String {
    text.lines().map(|it| line(&it.replace('\t', "    ")) + "\n").collect()
}

/// Breaks up workflow commands: GitHub's runner obeys `::` at the start of a line, and `##[`
/// anywhere.
fn defused(line: &str) -> String {
    let line = line.replace("##[", "## [");
    if line.trim_start().starts_with("::") { line.replacen("::", ": :", 1) } else { line }
}

/// Escapes more of a JSON text than JSON demands. It parses to the same value.
pub fn json(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_active(c) && c != '\n' {
            let _ = write!(escaped, "\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped.replace("##[", "#\\u0023[")
}

/// Escapes one line for Markdown, so that it makes no markup, link or mention.
pub fn markdown(text: &str) -> String {
    let mut escaped = String::new();
    for c in line(text).chars() {
        if r"\`*_[]<>|&~#!$@".contains(c) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped.replace("://", "\\://").replace("www.", "www\\.")
}

/// Escapes the inside of a quoted Graphviz string.
pub fn dot(text: &str) -> String {
    line(text).replace('\\', r"\\").replace('"', "\\\"")
}

/// Escapes the inside of a quoted Mermaid label.
pub fn mermaid(text: &str) -> String {
    let shown = |c: char| {
        if c.is_alphanumeric() || " -_.,/".contains(c) {
            c.to_string()
        } else {
            format!("#{};", u32::from(c))
        }
    };
    line(text).chars().map(shown).collect()
}

/// Escapes the message of a workflow command.
pub fn workflow(text: &str) -> String {
    line(text).replace('%', "%25")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn hostile() -> impl Strategy<Value = String> {
        let pieces = [
            "#", "##[", "[", ":", "::", " ", "\n", "\r", "\x1b[2J", "\u{9b}", "\u{202e}", "\"",
            "\\", "|", "<b>", "```", "a",
        ];
        prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..8)
            .prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn no_format_lets_text_act(text in hostile()) {
            let as_json = json(&serde_json::json!(text).to_string());
            prop_assert_eq!(&serde_json::from_str::<String>(&as_json).unwrap(), &text);
            for shown in [line(&text), markdown(&text), dot(&text), mermaid(&text), workflow(&text), as_json] {
                prop_assert!(!shown.contains(is_active) && !shown.contains("##[") && !shown.trim_start().starts_with("::"), "{shown}");
            }
            let unescaped = |shown: String, special: &str| shown.replace(r"\\", "").split(|c| special.contains(c)).rev().skip(1).any(|it| !it.ends_with('\\'));
            prop_assert!(!unescaped(markdown(&text), "|<`[") && !unescaped(dot(&text), "\""));
            prop_assert!(!mermaid(&text).contains(['"', '<', '`']));
        }
    }
}
