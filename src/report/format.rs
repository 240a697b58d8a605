//! The formats of a result.

use super::document::Report;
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
    pub fn advice_as_text(&self) -> String {
        text::advice(self)
    }

    pub fn render(&self, format: Format, has_colour: bool) -> String {
        match format {
            Format::Text => text::render(self, has_colour),
            Format::Json => escape::json(&format!("{:#}\n", serde_json::json!(self))),
            Format::Markdown => markdown::render(self),
            Format::Dot => graph::dot(self),
            Format::Mermaid => graph::mermaid(self),
        }
    }
}
