//! Asking one server after another until one answers. A slow server is not waited for: the next is
//! asked as well, which is safe because every attempt at a change has the same idempotency key.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until};

/// New attempts are begun for this long, which outlasts several elections.
pub const PATIENCE: Duration = Duration::from_secs(6);
/// How long one server has before the next is asked too.
const HEAD_START: Duration = Duration::from_millis(300);
/// Once every server has failed, this is the pause between attempts.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// No server gave an answer.
#[derive(Clone, Debug, Default)]
pub struct NoAnswer {
    pub causes: BTreeMap<SocketAddr, String>,
    /// Whether some server was up, but had no quorum behind it.
    pub reached_a_server: bool,
    /// Whether the change may have been made. It is `None` for a read.
    pub maybe_applied: Option<bool>,
}

pub(super) struct Miss {
    pub cause: String,
    pub reached_a_server: bool,
    pub maybe_applied: bool,
}

/// How long a healthy server may take to answer.
#[derive(Clone, Copy)]
pub(super) enum Expected {
    /// It has that much to do.
    Work(Duration),
    /// It waits for a change. The caller would have waited anyway, so it outlasts an outage as long.
    Poll(Duration),
}

impl Expected {
    pub fn span(self) -> Duration {
        let (Self::Work(span) | Self::Poll(span)) = self;
        span
    }
}

/// Returns the first answer of any server. Each `attempt` must end by itself.
pub(super) async fn first_answer<T, Attempt: Future<Output = Result<T, Miss>>>(
    servers: &[SocketAddr],
    patience: Duration,
    expected: Expected,
    attempt: impl Fn(SocketAddr) -> Attempt,
) -> Result<(SocketAddr, T), NoAnswer> {
    let (mut idle, mut open) = (VecDeque::from(servers.to_vec()), FuturesUnordered::new());
    let mut next_at = Instant::now();
    let mut deadline = next_at + expected.span() + patience;
    let mut failure = NoAnswer::default();
    loop {
        tokio::select! {
            () = sleep_until(next_at), if !idle.is_empty() && next_at < deadline => {
                let server = idle.pop_front().expect("it is not empty");
                let attempt = attempt(server);
                open.push(async move { (server, attempt.await) });
                next_at = Instant::now() + expected.span() + HEAD_START;
            }
            Some((server, result)) = open.next() => {
                match result {
                    Ok(answer) => return Ok((server, answer)),
                    Err(miss) => failure.record(server, miss),
                }
                if matches!(expected, Expected::Work(_)) && failure.causes.len() == servers.len() {
                    deadline = deadline.min(Instant::now() + patience);
                }
                idle.push_back(server);
                let untried = !failure.causes.contains_key(&idle[0]);
                next_at = Instant::now() + if untried { Duration::ZERO } else { RETRY_PAUSE };
            }
            else => return Err(failure),
        }
    }
}

impl NoAnswer {
    fn record(&mut self, server: SocketAddr, miss: Miss) {
        self.causes.insert(server, miss.cause);
        self.reached_a_server |= miss.reached_a_server;
        self.maybe_applied = Some(miss.maybe_applied || self.maybe_applied == Some(true));
    }
}

impl fmt::Display for NoAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the cluster did not answer")?;
        f.write_str(match self.maybe_applied {
            Some(true) => ", and the change may have been made: `berth status` will tell",
            Some(false) => ", and the change was not made",
            None => "",
        })?;
        self.causes.iter().try_for_each(|(server, cause)| write!(f, "\n  {server}: {cause}"))
    }
}

impl std::error::Error for NoAnswer {}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    const AT_ONCE: Expected = Expected::Work(Duration::ZERO);

    fn servers() -> [SocketAddr; 3] {
        [1, 2, 3].map(|port| ([127, 0, 0, 1], port).into())
    }

    fn miss(maybe_applied: bool) -> Miss {
        Miss { cause: "down".into(), reached_a_server: false, maybe_applied }
    }

    #[tokio::test]
    async fn the_answer_comes_from_past_a_frozen_server_and_a_dead_one() {
        let attempt = async |server: SocketAddr| match server.port() {
            1 => std::future::pending().await,
            2 => Err(miss(false)),
            _ => Ok(()),
        };
        let (server, ()) = first_answer(&servers(), PATIENCE, AT_ONCE, attempt).await.unwrap();
        assert_eq!(server.port(), 3);
    }

    #[tokio::test]
    async fn servers_are_asked_again_until_an_election_is_over() {
        let attempts = Cell::new(0);
        let attempt = async |_| match attempts.replace(attempts.get() + 1) {
            0..5 => Err(miss(false)),
            _ => Ok(()),
        };
        assert!(first_answer(&servers(), PATIENCE, AT_ONCE, attempt).await.is_ok());
    }

    #[tokio::test]
    async fn one_attempt_that_may_have_landed_outweighs_later_ones_that_did_not() {
        for landed in [true, false] {
            let first = Cell::new(landed);
            let attempt = async |_| Err::<(), _>(miss(first.take()));
            let failure = first_answer(&servers(), 3 * RETRY_PAUSE, AT_ONCE, attempt).await;
            assert_eq!(failure.unwrap_err().maybe_applied, Some(landed));
        }
    }

    #[tokio::test]
    async fn servers_that_all_fail_are_not_asked_for_as_long_as_the_work_might_take() {
        let attempts = Cell::new(0);
        let attempt = async |_| match attempts.replace(attempts.get() + 1) {
            0..10 => Err(miss(false)),
            _ => Ok(()),
        };
        let week = Expected::Work(Duration::from_secs(7 * 24 * 60 * 60));
        assert!(first_answer(&servers(), RETRY_PAUSE, week, attempt).await.is_err());
    }
}
