//! A backfill's calls. The client signs only a statement of the step that it asked for, and
//! believes only what it reads back under its own signature.

use std::time::Duration;

use axum::http::{Method, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use berth_base::identity::RootKey;
use berth_core::model::refusal::{BackfillRefusal, Refusal};
use berth_core::model::{FullName, Signable};
use berth_core::state::backfill::Statement;
use serde_json::json;

use super::transport::Call;
use super::{Answer, Client, ClientError, workload_path};
use crate::backfill::{Backfill, Draft, SignedStep, Step};
use crate::error::ApiError;
use crate::poll::Tagged;
use crate::status::workload::Workload;

impl Client {
    /// Reads the backfill. Given a tag that was seen, it waits until the answer differs or the time
    /// is up.
    pub async fn backfill(&mut self, seen: Option<(&str, Duration)>) -> Answer<Tagged<Backfill>> {
        self.poll("backfill", &json!({}), seen).await
    }

    /// Takes the step, or with `dry_run` only says what would come of it.
    pub async fn backfill_step(
        &mut self,
        step: &Step,
        key: &RootKey,
        dry_run: bool,
    ) -> Answer<Backfill> {
        let Draft { statement, root_key, after } = self.ask("backfill/draft", step).await?;
        if root_key != BASE64_STANDARD.encode(key.verifying_key()) {
            return Err(ApiError::from(Refusal::from(BackfillRefusal::WrongRootKey)).into());
        }
        if dry_run {
            return Ok(after);
        }
        let mut signed = None;
        if let Some(drafted) = statement {
            let drafted =
                BASE64_STANDARD.decode(drafted).ok().and_then(|it| Statement::from_message(&it));
            let drafted = drafted.filter(|it| it.action == step.clone().into());
            let step = signed.insert(
                key.sign(drafted.ok_or_else(|| unverified("the server drafted another step"))?),
            );
            let _: Backfill = self.post("backfill/steps", &SignedStep::new(step)).await?;
        }
        let read = self.backfill(None).await?.value;
        match read.last_step.as_ref().and_then(SignedStep::decode) {
            Some(last)
                if last.is_by(key.verifying_key())
                    && signed.is_none_or(|ours| ours.body.action == last.body.action) =>
            {
                Ok(read)
            }
            _ => Err(unverified(
                "what was read back is not this step under the root key's signature",
            )),
        }
    }

    pub async fn release(&mut self, workload: &FullName) -> Answer<Workload> {
        self.fetch(&Call::change(Method::POST, format!("{}/release", workload_path(workload))))
            .await
    }
}

fn unverified(what: &str) -> ClientError {
    ApiError::new(
        StatusCode::CONFLICT,
        "unverified",
        format!("{what}: see `berth backfill status`"),
    )
    .into()
}
