//! Folds each step's progress in a GitHub log. Groups cannot overlap there, so of the steps that run
//! together, the oldest is shown as it goes, and the others when their turn comes.

use std::collections::VecDeque;
use std::fmt::Write;

use super::escape::workflow;

/// In bytes, for each step that has to wait.
const MOST_HELD: usize = 4 << 20;

/// Each method returns what can be printed now.
#[derive(Default)]
pub struct LogGroups(VecDeque<Group>);

struct Group {
    step: String,
    held: String,
    dropped_lines: usize,
    has_ended: bool,
}

impl LogGroups {
    pub fn start(&mut self, step: &str, title: &str) -> String {
        let held = format!("::group::{}\n", workflow(title));
        self.0.push_back(Group { step: step.to_owned(), held, dropped_lines: 0, has_ended: false });
        self.release()
    }

    /// `line` is escaped already, and has its line break.
    pub fn add(&mut self, step: &str, line: String) -> String {
        match self.running(step) {
            Some(group) if group.held.len() < MOST_HELD => group.held += &line,
            Some(group) => group.dropped_lines += 1,
            None => return line,
        }
        self.release()
    }

    /// Its last line stands outside its group, where it shows.
    pub fn end(&mut self, step: &str, line: String) -> String {
        let Some(group) = self.running(step) else {
            let held =
                Group { step: step.to_owned(), held: line, dropped_lines: 0, has_ended: true };
            self.0.push_back(held);
            return self.release();
        };
        if group.dropped_lines > 0 {
            let _ = writeln!(group.held, "lines dropped: {}", group.dropped_lines);
        }
        let _ = write!(group.held, "::endgroup::\n{line}");
        group.has_ended = true;
        self.release()
    }

    fn running(&mut self, step: &str) -> Option<&mut Group> {
        self.0.iter_mut().find(|it| it.step == step && !it.has_ended)
    }

    fn release(&mut self) -> String {
        let mut text = String::new();
        while let Some(group) = self.0.pop_front_if(|it| it.has_ended) {
            text += &group.held;
        }
        text.extend(self.0.front_mut().map(|open| std::mem::take(&mut open.held)));
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_that_run_together_get_one_whole_group_each() {
        let mut log = LogGroups::default();
        let printed = [
            log.start("a", "a"),
            log.start("b", "b\n::error::"),
            log.add("b", "b1\n".into()),
            log.add("a", "a1\n".into()),
            log.end("b", "b failed\n".into()),
            log.end("c", "c not started\n".into()),
            log.end("a", "a done\n".into()),
        ];
        let last = "::endgroup::\na done\n::group::b\\n::error::\nb1\n::endgroup::\nb failed\nc not started\n";
        assert_eq!(printed, ["::group::a\n", "", "", "a1\n", "", "", last]);
    }
}
