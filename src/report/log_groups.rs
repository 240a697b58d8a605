//! Folds each step's progress in a GitHub log. Groups cannot overlap there, so of the steps that
//! run together, the oldest is shown as it goes, and the others when their turn comes.

use std::collections::VecDeque;
use std::fmt::Write;

use super::escape::workflow;

/// How many bytes are held back for each step that has to wait, and for all of them together.
const MOST_HELD: usize = 4 << 20;
const MOST_HELD_IN_ALL: usize = 16 << 20;

/// The log groups of the steps that are not yet printed in full, oldest first. Each method returns
/// what can be printed now.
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
        self.flush()
    }

    /// Adds a line to the step's group. `line` is escaped already, and has its line break.
    pub fn add(&mut self, step: &str, line: String) -> String {
        let is_shown = self.0.front().is_some_and(|open| open.step == step);
        let has_room = is_shown
            || self.0.iter().map(|group| group.held.len()).sum::<usize>() < MOST_HELD_IN_ALL;
        match self.running(step) {
            Some(group) if has_room && group.held.len() < MOST_HELD => group.held += &line,
            Some(group) => group.dropped_lines += 1,
            None => return line,
        }
        self.flush()
    }

    /// Closes the step's group. `line` comes after the group, so that it shows when that is folded.
    pub fn end(&mut self, step: &str, line: String) -> String {
        let Some(group) = self.running(step) else {
            let held =
                Group { step: step.to_owned(), held: line, dropped_lines: 0, has_ended: true };
            self.0.push_back(held);
            return self.flush();
        };
        if group.dropped_lines > 0 {
            let _ = writeln!(group.held, "lines dropped: {}", group.dropped_lines);
        }
        let _ = write!(group.held, "::endgroup::\n{line}");
        group.has_ended = true;
        self.flush()
    }

    fn running(&mut self, step: &str) -> Option<&mut Group> {
        self.0.iter_mut().find(|it| it.step == step && !it.has_ended)
    }

    fn flush(&mut self) -> String {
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

    #[test]
    fn many_waiting_steps_share_one_limit_and_the_open_one_loses_nothing() {
        let (mut log, line) = (LogGroups::default(), "x".repeat(1 << 20));
        log.start("open", "open");
        for step in (0..40).map(|number| number.to_string()) {
            log.start(&step, &step);
            log.add(&step, line.clone());
            log.end(&step, "done\n".into());
        }
        assert_eq!(log.add("open", "still here\n".into()), "still here\n");
        let rest = log.end("open", "done\n".into());
        assert!(rest.len() < MOST_HELD_IN_ALL + line.len() && rest.contains("lines dropped: 1"));
    }
}
