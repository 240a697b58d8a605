//! The choices that shape a report for people.

/// How text and Markdown are laid out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// Whether text has a terminal's colours.
    pub has_colour: bool,
    /// Whether every item is listed. Otherwise a long list is folded.
    pub lists_all: bool,
}
