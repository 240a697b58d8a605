//! `run`: a program of the plan's author, with no shell. A preview shows it, and runs nothing.

use std::rc::Rc;

use serde_json::json;

use super::shared::action::{Action, Definition};
use crate::engine::{Findings, Subject};
use crate::plan::{Code, Problem, Raw, Stage, Value, text};
use crate::run::{Look, Observed, Observer, Program, Receipt, Write};
use crate::words::command_line;

/// It may stand anywhere, even after the cluster has gone.
const ANYWHERE: Stage = Stage { after: &[], needs: None, ends: None };

pub const DEFINITION: Definition = Definition::new("run", ANYWHERE, |keys, _| {
    let help = "name the program and its arguments: `command = [\"velero\", \"backup\", \"create\", \"last\"]`";
    let command = keys.require("command", help).map(|Words(it)| it).unwrap_or_default();
    let program = Rc::new(Program { command, check: keys.get("check").map(|Words(it)| it) });
    let (subject, shared) = (Subject::new("program", format!("run/{}", keys.name)).changing(), Rc::clone(&program));
    let action = Action::new(move |_| RunProgram {
        subject: subject.clone(),
        program: Rc::clone(&shared),
        state: State::Unchecked,
    });
    Action { program: Some(program), ..action }
})
.live_if(|_| true)
.with_keys(|| {
    let words = |about| json!({"type": "array", "items": {"type": "string"}, "minItems": 1, "description": about});
    json!({"required": ["command"], "properties": {
        "command": words("The program and its arguments. No shell reads them."),
        "check": words("Likewise. Exit 0 means that the work is done: before the command, that skips it, and afterwards it confirms it."),
    }})
});

struct RunProgram {
    subject: Subject,
    program: Rc<Program>,
    state: State,
}

#[derive(PartialEq, Eq)]
enum State {
    /// Since the last try.
    Unchecked,
    Due,
    Done,
}

impl Observer for RunProgram {
    /// What follows `delete-cluster` may need the VPC free.
    const DELAYS_VERDICT: bool = false;

    async fn observe(&mut self, look: &Look<'_>) -> Observed {
        let mut findings = Findings::default();
        if self.state == State::Unchecked && !look.pass.preview {
            self.state =
                if self.program.is_done(look.target).await? { State::Done } else { State::Due };
            if self.state == State::Done {
                findings.warn("its check has passed, so its command is not run");
            }
        }
        if self.state != State::Done {
            let reason = format!("run {}", command_line(&self.program.command));
            findings.ready(self.subject.clone(), reason, Write::Run(Rc::clone(&self.program)));
        }
        Ok(findings)
    }

    async fn note_sent(&mut self, receipt: &Receipt) {
        let has_failed = receipt.failures.iter().any(|(id, _)| *id == self.subject.id);
        if receipt.has_run_program || has_failed {
            self.state = if has_failed { State::Unchecked } else { State::Done };
        }
    }
}

/// A program and its arguments.
struct Words(Vec<String>);

impl Value for Words {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        let refuse = |message| {
            let help = "write one string for each word, as in [\"sh\", \"-c\", \"a | b\"]: no shell reads this";
            Problem::new(Code::BadValue, message, help).at(raw.span())
        };
        let list = raw.get_ref().as_array().ok_or_else(|| refuse("a command is a list"))?;
        let words =
            list.iter().map(|it| text(it).map(str::to_owned)).collect::<Result<Vec<_>, _>>()?;
        match words.first() {
            _ if words.iter().any(|it| it.contains('\0')) => {
                Err(refuse("no program can be given a NUL character"))
            }
            Some(program) if !program.trim().is_empty() => Ok(Self(words)),
            _ => Err(refuse("this names no program")),
        }
    }
}
