//! `run`: a program of the plan's author, with no shell. A preview shows it, and runs nothing.

use std::rc::Rc;

use async_trait::async_trait;
use serde_json::json;

use super::shared::action::{Action, Definition};
use crate::engine::{Class, Findings};
use crate::item::Subject;
use crate::plan::{Code, Problem, Raw, Stage, Value, text};
use crate::run::{Observed, PassContext, Place, Program, ProgramState, Receipt, Run, Step, Write};
use crate::words::command_line;

/// It may stand anywhere, even after the cluster has gone.
const ANYWHERE: Stage = Stage { after: &[], needs: None, ends: None };

pub const DEFINITION: Definition = Definition::new("run", ANYWHERE, |keys, _| {
    let help = "name the program and its arguments: `command = [\"./backup.sh\", \"--wait\"]`";
    let command = keys.require("command", help).map(|Words(it)| it).unwrap_or_default();
    let program = Rc::new(Program { command, check: keys.get("check").map(|Words(it)| it) });
    let (subject, shared) = (Subject::new("program", format!("run/{}", keys.name)).changing(), Rc::clone(&program));
    let step = keys.name.clone();
    let action = Action::new(move |_| RunProgram {
        subject: subject.clone(),
        program: Rc::clone(&shared),
        state: State::Unchecked,
        step: step.clone(),
        has_tried: false,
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
    step: String,
    has_tried: bool,
}

#[derive(PartialEq, Eq)]
enum State {
    /// Since the last try.
    Unchecked,
    Due,
    Done,
}

#[async_trait(?Send)]
impl Step for RunProgram {
    async fn observe(&mut self, ctx: &PassContext<'_>) -> Observed {
        let (mut findings, programs) = (Findings::default(), &ctx.run.programs);
        let is_too_late = !self.has_tried
            && ctx.target.is_deleting()
            && programs.place_of(&self.step) == Some(Place::BeforeDeletion);
        if ctx.pass.preview {
            // A check may yet show that it has succeeded.
            let is_skipped = is_too_late && self.program.check.is_none();
            programs.note(
                &self.step,
                if is_skipped { ProgramState::Skipped } else { ProgramState::Due },
            );
        } else if self.state == State::Unchecked {
            let is_done = match self.program.is_done(ctx.target).await {
                Err(fault) if is_too_late && fault.class != Class::Fatal => false,
                checked => checked?,
            };
            self.state = if is_done { State::Done } else { State::Due };
            if is_done {
                findings.warn("its check has passed, so its command is not run");
            }
        }
        if self.state == State::Done {
            programs.note(&self.step, ProgramState::Succeeded);
        } else if is_too_late {
            findings.warn("it is skipped: it must come before `delete-cluster`, and the cluster is gone or going");
            if !ctx.pass.preview {
                programs.note(&self.step, ProgramState::Skipped);
            }
        } else {
            let reason = format!("run {}", command_line(&self.program.command));
            findings.ready(self.subject.clone(), reason, Write::Run(Rc::clone(&self.program)));
        }
        Ok(findings)
    }

    async fn note_sent(&mut self, _: &Run, receipt: &Receipt) {
        if receipt.ids.contains(&self.subject.id) {
            let has_failed = receipt.failures.iter().any(|(id, _)| *id == self.subject.id);
            (self.state, self.has_tried) =
                (if has_failed { State::Unchecked } else { State::Done }, true);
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
