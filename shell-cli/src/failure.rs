//! How a command fails: its exit code, and what it says to a person or to a script.

use std::process::ExitCode;

use berth_api::client::ClientError;
use berth_api::error::Problem;
use berth_file::{FileError, InvalidFile};
use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, miette};
use serde::Serialize;

/// A file with a longer line near the fault gets no excerpt.
const MAX_EXCERPT_LINE_BYTES: usize = 500;

#[derive(Debug)]
pub struct Failure(Box<Details>);

#[derive(Debug, Serialize)]
struct Details {
    #[serde(skip)]
    exit: FailureKind,
    #[serde(flatten)]
    problem: Problem,
    #[serde(flatten)]
    place: Option<FilePosition>,
    /// What would help, or an excerpt of the file.
    #[serde(skip)]
    advice: Option<String>,
    #[serde(skip)]
    no_quorum: bool,
    /// The other fields of the JSON object that has `error`.
    #[serde(skip)]
    beside: serde_json::Value,
}

#[derive(Debug, Serialize)]
struct FilePosition {
    file: String,
    line: usize,
    column: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FailureKind {
    Failed = 1,
    BadUsage = 2,
    NoAnswer = 3,
}

impl Failure {
    /// The command was refused, or it failed. `code` is a stable word for scripts.
    pub fn failed(code: &str, message: impl ToString) -> Self {
        Self::new(FailureKind::Failed, code, message)
    }

    /// The command line or a file is wrong.
    pub fn usage(message: impl ToString) -> Self {
        Self::new(FailureKind::BadUsage, "bad_usage", message)
    }

    /// The cluster did not answer.
    pub fn no_answer(message: impl ToString) -> Self {
        Self::new(FailureKind::NoAnswer, "unavailable", message)
    }

    pub(crate) fn bad_file(file: &str, error: FileError) -> Self {
        let FileError::Invalid(error) = error else {
            return Self::new(FailureKind::BadUsage, "invalid_file", format!("{file}: {error}"));
        };
        let (line, column) = error.line_and_column();
        let message = format!("{file}:{line}:{column}: {error}");
        let mut failure = Self::new(FailureKind::BadUsage, "invalid_file", message);
        failure.0.place = Some(FilePosition { file: file.to_owned(), line, column });
        failure.0.advice = excerpt(&error, line);
        failure
    }

    pub(crate) fn advise(mut self, advice: impl ToString) -> Self {
        self.0.advice = Some(advice.to_string());
        self
    }

    /// Adds an answer, which must be an object, that a script gets along with the error.
    pub(crate) fn beside(mut self, answer: serde_json::Value) -> Self {
        self.0.beside = answer;
        self
    }

    /// Suggests `--stale`, if a server answered that it has no quorum.
    fn offer_stale(self) -> Self {
        if !self.0.no_quorum {
            return self;
        }
        self.advise("A server is up but has no quorum. Add --stale to see what it last knew.")
    }

    /// Says that the change is known to be committed, and that only seeing its result failed.
    pub(crate) fn after_commit(mut self) -> Self {
        let problem = &mut self.0.problem;
        problem.message.insert_str(0, "the change was made, but then ");
        problem.maybe_applied = Some(true);
        self
    }

    pub(crate) fn message(&self) -> &str {
        &self.0.problem.message
    }

    pub(crate) fn advice(&self) -> Option<&str> {
        self.0.advice.as_deref()
    }

    pub(crate) fn to_json(&self) -> serde_json::Value {
        let mut object = self.0.beside.clone();
        object["error"] = serde_json::json!(self.0);
        object
    }

    pub(crate) fn exit_code(&self) -> ExitCode {
        ExitCode::from(self.0.exit as u8)
    }

    fn new(exit: FailureKind, code: &str, message: impl ToString) -> Self {
        let (code, message) = (code.to_owned(), message.to_string());
        let problem = Problem { code, message, maybe_applied: None };
        let beside = serde_json::Value::Null;
        Self(Box::new(Details {
            exit,
            problem,
            place: None,
            advice: None,
            no_quorum: false,
            beside,
        }))
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::failed("failed", format!("{error:#}"))
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Refused(error) => {
                let mut failure = Self::failed(&error.problem.code, &error);
                failure.0.problem.maybe_applied = error.problem.maybe_applied;
                failure
            }
            ClientError::NoAnswer(error) => {
                let mut failure = Self::no_answer(&error);
                failure.0.problem.maybe_applied = error.maybe_applied;
                failure.0.no_quorum = error.reached_a_server;
                failure
            }
        }
    }
}

fn excerpt(error: &InvalidFile, line: usize) -> Option<String> {
    let mut near = error.text.lines().skip(line.saturating_sub(2)).take(3);
    if error.span == (0..0) || near.any(|line| line.len() > MAX_EXCERPT_LINE_BYTES) {
        return None;
    }
    let marked = error.text.get(error.span.clone())?.lines().next().unwrap_or_default();
    // Each stand-in is as many bytes long as what it replaces, so that the span still holds.
    let stand_in = |c: char| match c {
        '\n' | '\t' => c,
        _ if c.is_ascii_control() => '?',
        _ if c.is_control() => '¿',
        _ => c,
    };
    let label = LabeledSpan::underline((error.span.start, marked.len()));
    let report = miette!(labels = vec![label], "")
        .with_source_code(error.text.chars().map(stand_in).collect::<String>());
    let theme = match console::colors_enabled_stderr() {
        true => GraphicalTheme::unicode(),
        false => GraphicalTheme::unicode_nocolor(),
    };
    let mut text = String::new();
    GraphicalReportHandler::new_themed(theme).render_report(&mut text, report.as_ref()).ok()?;
    // The report's first line is its message, which is empty, so that line is dropped.
    Some(text.trim_start_matches('\n').split_once('\n')?.1.trim_end().to_owned())
}

/// Makes the failure of a read that the user could try again with `--stale`.
pub(crate) fn unread(error: ClientError) -> Failure {
    Failure::from(error).offer_stale()
}
