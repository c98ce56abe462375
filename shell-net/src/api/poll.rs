//! Long polls: an answer that comes once it would differ from the one that a client has seen.

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use berth_api::error::ApiError;
use berth_api::poll::Tagged;
use berth_base::identity::sha256;
use berth_core::state::State;
use berth_core::wire::MAX_WATCH;
use berth_file::units::parse_duration;
use berth_file::value::DurationText;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::answer::Encoded;
use super::caller::Caller;

/// How often a busy cluster makes a long poll build its answer again.
pub(super) const REBUILD_INTERVAL: Duration = Duration::from_millis(25);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Poll {
    /// One server answers alone: it needs no quorum, and may be behind.
    pub stale: bool,
    /// The `tag` of an earlier answer. The server answers once its answer would differ from that
    /// one.
    pub seen: Option<String>,
    /// How long to wait: at most and by default `60s`.
    #[schemars(with = "Option<DurationText>")]
    pub wait: Option<String>,
}

impl Caller {
    /// Answers with `view` of the state, as soon as its tag is not the one that was seen.
    pub async fn poll<T: Serialize + 'static>(
        &self,
        poll: Poll,
        view: impl Fn(&State) -> Result<T, ApiError> + Clone + Send + 'static,
    ) -> Result<Encoded<Tagged<T>>, ApiError> {
        let deadline = deadline(poll.wait.as_deref())?;
        let mut state = self.read(poll.stale).await?;
        loop {
            let (version, view) = (state.version(), view.clone());
            let (tag, response) =
                self.share.off_thread(move || view(&state).and_then(tagged)).await?;
            if poll.seen != Some(tag) || Instant::now() >= deadline {
                return Ok(response);
            }
            sleep(REBUILD_INTERVAL).await;
            state = self.watch(version, deadline.saturating_duration_since(Instant::now())).await?;
        }
    }
}

/// Returns when a long poll with this `wait` ends.
pub(super) fn deadline(wait: Option<&str>) -> Result<Instant, ApiError> {
    let wait = wait.map_or(Ok(MAX_WATCH), parse_duration);
    let wait = wait.map_err(ApiError::invalid_query)?;
    Ok(Instant::now() + wait.min(MAX_WATCH))
}

fn tagged<T: Serialize>(value: T) -> Result<(String, Encoded<Tagged<T>>), ApiError> {
    let digest = sha256(&serde_json::to_vec(&value).map_err(ApiError::internal)?);
    let tag = URL_SAFE_NO_PAD.encode(&digest[..12]);
    Ok((tag.clone(), Encoded::new(Tagged { value, tag })))
}
