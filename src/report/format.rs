//! The formats of a result.

use super::document::Report;
use super::style::Style;
use super::{escape, graph, markdown, text};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    /// One versioned document
    Json,
    Markdown,
    /// The steps as a Graphviz graph (`plan` only)
    Dot,
    /// The steps as a Mermaid flowchart (`plan` only)
    Mermaid,
}

impl Report {
    pub fn json_line(&self) -> String {
        escape::json(&format!("{}\n", serde_json::json!(self)))
    }

    /// For a log, when standard output is not text.
    pub(crate) fn advice_as_text(&self) -> String {
        text::advice(self)
    }

    pub fn render(&self, format: Format, style: Style) -> String {
        match format {
            Format::Text => text::render(self, style),
            Format::Json => escape::json(&format!("{:#}\n", serde_json::json!(self))),
            Format::Markdown => markdown::render(self, style.lists_all),
            Format::Dot => graph::dot(self),
            Format::Mermaid => graph::mermaid(self),
        }
    }
}
