//! The route that shows the ledger.

use berth_api::error::ApiError;
use berth_api::inventory::Inventory;

use super::answer::Encoded;
use super::caller::Caller;
use super::extract::{Freshness, Params};

pub(super) async fn show(
    caller: Caller,
    Params(Freshness { stale }): Params<Freshness>,
) -> Result<Encoded<Inventory>, ApiError> {
    let state = caller.read(stale).await?;
    caller.share.off_thread(move || Ok(Encoded::new(Inventory::new(&state)))).await
}
