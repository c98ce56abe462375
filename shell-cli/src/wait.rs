//! Waiting for the result of a committed change, with progress on a terminal.

use std::time::{Duration, Instant};

use berth_net::api::Tagged;
use berth_net::api::status::{Status, StatusQuery};
use berth_net::client::{Client, ClientError};
use berth_net::units::{format_duration, parse_duration};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::Failure;
use crate::output::{self, printable};

/// One long poll. A server that freezes during it is noticed only at its end.
pub(crate) const POLL: Duration = Duration::from_secs(3);
/// With no terminal, a long wait says what it is for, at most this often.
const NOTE_INTERVAL: Duration = Duration::from_secs(2);
const SPINNER_TICK: Duration = Duration::from_millis(100);

#[derive(Clone, clap::Args)]
pub(crate) struct Wait {
    /// Return once the change is committed, without waiting for its result
    #[arg(long)]
    pub detach: bool,
    /// Fail if the result takes longer. The change stays in force
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    pub timeout: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Done,
    Waiting { what: String, look_again: Option<Duration> },
}

impl Wait {
    /// Shows `judge` the status whenever it changes, and gives the one that it found done.
    pub async fn until(
        &self,
        client: &mut Client,
        query: &StatusQuery,
        judge: impl FnMut(&Status) -> Result<Progress, Failure>,
    ) -> Result<Status, Failure> {
        let fetch = async |seen: Option<(&str, Duration)>| match seen {
            None => client.status(query).await,
            Some((tag, wait)) => client.next_status(query, tag, wait).await,
        };
        self.until_answer(fetch, judge).await
    }

    /// The same for any long poll. `fetch` is given the tag last seen, and how long to wait.
    pub async fn until_answer<T>(
        &self,
        mut fetch: impl AsyncFnMut(Option<(&str, Duration)>) -> Result<Tagged<T>, ClientError>,
        mut judge: impl FnMut(&T) -> Result<Progress, Failure>,
    ) -> Result<T, Failure> {
        let style = ProgressStyle::with_template("{spinner} {wide_msg}").expect("it is valid");
        let spinner =
            ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
        spinner.enable_steady_tick(SPINNER_TICK);
        let began = Instant::now();
        let mut noted = (began, String::new());
        let mut answer = fetch(None).await;
        loop {
            let status = answer.map_err(|error| Failure::from(error).after_commit())?;
            let Progress::Waiting { what, look_again } = judge(&status.value)? else {
                return Ok(status.value);
            };
            let left = self.timeout.saturating_sub(began.elapsed());
            if left.is_zero() {
                let timeout = format_duration(self.timeout);
                let message = format!("it was not done after {timeout}: {}", printable(&what));
                return Err(Failure::failed("timed_out", message).after_commit());
            }
            spinner.set_message(printable(&what));
            if spinner.is_hidden() && noted.0.elapsed() >= NOTE_INTERVAL && noted.1 != what {
                output::note(printable(&what));
                noted = (Instant::now(), what);
            }
            let wait = look_again.unwrap_or(POLL).min(POLL).min(left);
            answer = fetch(Some((&status.tag, wait))).await;
        }
    }
}

impl Progress {
    pub fn waiting(what: String) -> Self {
        Self::Waiting { what, look_again: None }
    }
}
