//! How a command fails: its exit code, and what it says to a person or to a script.

use std::io::{self, Write};
use std::process::ExitCode;

use berth_net::api::{ErrorBody, Problem};

#[derive(Debug)]
pub struct Failure {
    exit: Exit,
    problem: Problem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Failed = 1,
    BadUsage = 2,
    NoAnswer = 3,
}

impl Failure {
    /// Refused or failed. `code` is a stable word for scripts.
    pub fn failed(code: &str, message: impl ToString) -> Self {
        Self::new(Exit::Failed, code, message)
    }

    /// Bad usage or a bad file.
    pub fn usage(message: impl ToString) -> Self {
        Self::new(Exit::BadUsage, "bad_usage", message)
    }

    /// The cluster did not answer.
    pub fn no_answer(message: impl ToString) -> Self {
        Self::new(Exit::NoAnswer, "unavailable", message)
    }

    pub(crate) fn report(self, json: bool) -> ExitCode {
        let message = &self.problem.message;
        let _ = writeln!(io::stderr(), "error: {message}");
        if json {
            let _ =
                writeln!(io::stdout(), "{}", serde_json::json!(ErrorBody { error: self.problem }));
        }
        ExitCode::from(self.exit as u8)
    }

    fn new(exit: Exit, code: &str, message: impl ToString) -> Self {
        let (code, message) = (code.to_owned(), message.to_string());
        Self { exit, problem: Problem { code, message, maybe_applied: None } }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::failed("failed", format!("{error:#}"))
    }
}
