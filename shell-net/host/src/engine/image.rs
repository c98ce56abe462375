//! Getting images. A revision's image is pulled only if the engine lacks it, so a registry that is
//! down holds up no failover to a node that has it.

use std::time::Duration;

use anyhow::{Context, anyhow};
use berth_core::model::spec::{Pin, plain_image_name};
use bollard::models::ImageInspect;
use bollard::query_parameters::CreateImageOptions;
use bollard::{BollardRequest, Docker};
use futures_util::{Stream, StreamExt};
use tokio::sync::Mutex;

use super::credentials::credentials;
use super::{ANSWER_TIMEOUT, Engine, PeerImages, cause, has_status, within};

/// The image of a guard's container. It has no files: the guard's program is mounted into it.
pub(crate) const GUARD_IMAGE: &str = "berth-guard:1";
/// Two blocks of zeroes end a tar archive.
const EMPTY_ARCHIVE: &[u8] = &[0; 1024];
/// A registry that takes longer to say what a tag stands for is taken to have nothing newer.
const REGISTRY_TIMEOUT: Duration = Duration::from_secs(5);
/// A pull fails if it reports no progress for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct Wanted<'a> {
    pub image: &'a str,
    /// The image that the cluster has settled on, if it has.
    pub pin: Option<&'a Pin>,
    /// Whether the registry is asked if it has a newer image than the engine.
    pub asks: bool,
    /// The credentials that the workload has for the registry.
    pub secret: Option<&'a str>,
}

impl Engine {
    /// Sees to it that the engine has the container's image, and says which that is. It may block on
    /// a credential helper.
    pub(crate) async fn obtain(
        &self,
        wanted: &Wanted<'_>,
        peers: &PeerImages,
    ) -> anyhow::Result<Pin> {
        let image = plain_image_name(wanted.image);
        let Some(pin) = wanted.pin else { return self.resolve(&image, wanted).await };
        if self.has(&pin.id).await? {
            return Ok(pin.clone());
        }
        let pulled = match &pin.digest {
            Some(digest) if self.has(digest).await? => Ok(digest),
            Some(digest) => self.pull(digest, wanted.secret).await.map(|()| digest),
            None => Err(anyhow!("this node lacks the image {image}, which is {}", pin.id)),
        };
        let id = match pulled {
            Ok(digest) => {
                self.inspect(digest).await?.and_then(|it| it.id).context("it has no id")?
            }
            Err(cause) => {
                self.get_from(peers, &pin.id)
                    .await
                    .map_err(|more| anyhow!("{cause:#}, and {more:#}"))?;
                pin.id.clone()
            }
        };
        // An image with no name is taken for waste by whoever tidies the engine.
        if !image.contains('@') && !self.has(&image).await? {
            self.tag(&id, &image).await?;
        }
        Ok(Pin { id, digest: pin.digest.clone() })
    }

    async fn resolve(&self, image: &str, wanted: &Wanted<'_>) -> anyhow::Result<Pin> {
        let is_current = match self.pin(image).await? {
            Some(Pin { digest: Some(known), .. }) if wanted.asks && !image.contains('@') => {
                let (api, given) =
                    (self.for_registry(), credentials(image, wanted.secret).ok().flatten());
                let told = within(REGISTRY_TIMEOUT, api.inspect_registry_image(image, given)).await;
                let told = told.ok().and_then(|it| it.ok()?.descriptor.digest);
                told.is_none_or(|digest| known.ends_with(&digest))
            }
            known => known.is_some(),
        };
        if !is_current {
            self.pull(image, wanted.secret).await?;
        }
        self.pin(image).await?.with_context(|| format!("the image {image} has gone"))
    }

    /// What the engine has under this plain name.
    async fn pin(&self, image: &str) -> anyhow::Result<Option<Pin>> {
        let Some(found) = self.inspect(image).await? else { return Ok(None) };
        let mut digests = found.repo_digests.into_iter().flatten();
        let digest = digests.find(|digest| repository(digest) == repository(image));
        Ok(found.id.map(|id| Pin { id, digest }))
    }

    async fn pull(&self, image: &str, secret: Option<&str>) -> anyhow::Result<()> {
        let options =
            CreateImageOptions { from_image: Some(image.to_owned()), ..Default::default() };
        // A public image needs no credentials, so trouble with them is told only if the pull fails.
        let (found, api) = (credentials(image, secret), self.for_registry());
        let given = found.as_ref().ok().cloned().flatten();
        let pulled = follow(api.create_image(Some(options), None, given)).await;
        pulled.with_context(|| match found {
            Ok(_) => format!("cannot pull the image {image}"),
            Err(why) => format!("cannot pull the image {image}, with no credentials since {why:#}"),
        })
    }

    fn for_registry(&self) -> Docker {
        self.api.clone().with_request_modifier(url_safe)
    }

    pub(crate) async fn make_guard_image(&self) -> anyhow::Result<()> {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
        if self.has(GUARD_IMAGE).await? {
            return Ok(());
        }
        let _turn = ONE_AT_A_TIME.lock().await;
        if self.has(GUARD_IMAGE).await? {
            return Ok(());
        }
        let (from_src, repo) = (Some("-".to_owned()), Some(GUARD_IMAGE.to_owned()));
        let options = CreateImageOptions { from_src, repo, ..Default::default() };
        let archive = bollard::body_full(EMPTY_ARCHIVE.into());
        let import = follow(self.api.create_image(Some(options), Some(archive), None));
        import.await.context("cannot make the guard's image")
    }

    pub async fn has(&self, image: &str) -> anyhow::Result<bool> {
        Ok(self.inspect(image).await?.is_some())
    }

    pub(super) async fn inspect(&self, image: &str) -> anyhow::Result<Option<ImageInspect>> {
        match within(ANSWER_TIMEOUT, self.api.inspect_image(image)).await? {
            Err(error) if has_status(&error, &[404]) => Ok(None),
            other => other.map(Some).map_err(cause),
        }
    }
}

/// An image's name without its tag and its digest.
pub(super) fn repository(image: &str) -> &str {
    let named = image.split('@').next().unwrap_or_default();
    named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(named, |(name, _)| name)
}

async fn follow<T>(
    progress: impl Stream<Item = Result<T, bollard::errors::Error>>,
) -> anyhow::Result<()> {
    let mut progress = std::pin::pin!(progress);
    while let Some(step) = within(STALL_TIMEOUT, progress.next()).await? {
        step.map_err(cause)?;
    }
    Ok(())
}

/// The engine takes the credentials for none unless they are in base64url, and bollard writes plain
/// base64.
fn url_safe(mut request: BollardRequest) -> BollardRequest {
    if let Some(header) = request.headers_mut().get_mut("x-registry-auth") {
        let text = String::from_utf8_lossy(header.as_bytes()).replace('+', "-").replace('/', "_");
        *header = text.parse().expect("it is still base64");
    }
    request
}
