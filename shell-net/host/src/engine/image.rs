//! Getting images. One that the engine has is never pulled again, so a registry that is down holds
//! up no failover.

use std::fs::File;
use std::io::{BufReader, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use bollard::BollardRequest;
use bollard::auth::DockerCredentials;
use bollard::query_parameters::CreateImageOptions;
use docker_credential::DockerCredential;
use futures_util::{Stream, StreamExt};
use tokio::sync::Mutex;

use super::{ANSWER_TIMEOUT, Engine, cause, has_status, within};

/// The image of a guard's container. It has no files: the guard's program is mounted into it.
pub(crate) const GUARD_IMAGE: &str = "berth-guard:1";
/// Two blocks of zeroes end a tar archive.
const EMPTY_ARCHIVE: &[u8] = &[0; 1024];
const DEFAULT_REGISTRY: &str = "https://index.docker.io/v1/";
/// A pull fails if it reports no progress for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);

impl Engine {
    /// Pulls the image unless the engine has it, with the credentials that `docker login` stored
    /// for the node's user. It may block on a credential helper.
    pub async fn pull(&self, image: &str) -> anyhow::Result<()> {
        if self.has(image).await? {
            return Ok(());
        }
        // With no tag, the engine would pull every tag of the image.
        let tagged = image.rsplit('/').next().is_some_and(|name| name.contains([':', '@']));
        let (from_image, tag) = (Some(image.to_owned()), (!tagged).then(|| "latest".to_owned()));
        let options = CreateImageOptions { from_image, tag, ..Default::default() };
        // A public image needs no credentials, so trouble with them is told only if the pull fails.
        let (registry, api) = (registry(image), self.api.clone().with_request_modifier(url_safe));
        let found = credentials(registry);
        let given = found.as_ref().ok().cloned().flatten();
        let pulled = follow(api.create_image(Some(options), None, given)).await;
        pulled.with_context(|| match found {
            Ok(_) => format!("cannot pull the image {image}"),
            Err(why) => format!("cannot pull the image {image}, with no credentials since {why:#}"),
        })
    }

    pub async fn make_guard_image(&self) -> anyhow::Result<()> {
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

    async fn has(&self, image: &str) -> anyhow::Result<bool> {
        match within(ANSWER_TIMEOUT, self.api.inspect_image(image)).await? {
            Err(error) if has_status(&error, &[404]) => Ok(false),
            other => other.map(|_| true).map_err(cause),
        }
    }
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

/// The first part of a name is a registry if it looks like a host.
fn registry(image: &str) -> &str {
    match image.split_once('/') {
        Some(("docker.io" | "index.docker.io", _)) => DEFAULT_REGISTRY,
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => host,
        _ => DEFAULT_REGISTRY,
    }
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

/// Finds the node's credentials for a registry. A missing file or entry means that there are none.
fn credentials(registry: &str) -> anyhow::Result<Option<DockerCredentials>> {
    use docker_credential::CredentialRetrievalError as Why;
    // A service has no `HOME`, and `home_dir` then asks the user's account.
    let usual = || Some(std::env::home_dir()?.join(".docker"));
    let Some(directory) = std::env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(usual)
    else {
        return Ok(None);
    };
    let path = directory.join("config.json");
    let file = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.with_context(|| format!("{} cannot be read", path.display()))?,
    };
    let server =
        DockerCredentials { serveraddress: Some(registry.to_owned()), ..Default::default() };
    match docker_credential::get_credential_from_reader(BufReader::new(file), registry) {
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            Ok(Some(DockerCredentials { username: Some(user), password: Some(password), ..server }))
        }
        Ok(DockerCredential::IdentityToken(token)) => {
            Ok(Some(DockerCredentials { identitytoken: Some(token), ..server }))
        }
        Err(Why::NoCredentialConfigured) => Ok(None),
        Err(Why::HelperFailure { helper, stdout, stderr }) => {
            bail!("{helper} says: {}", format!("{stdout} {stderr}").trim())
        }
        Err(Why::HelperCommunicationError) => {
            bail!("the credential helper that {} names cannot be run", path.display())
        }
        Err(why) => bail!("those in {} are damaged: {why}", path.display()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_only_to_the_registry_that_the_name_has() {
        for (image, expected) in [
            ("nginx:1.27", DEFAULT_REGISTRY),
            ("shop/web", DEFAULT_REGISTRY),
            ("docker.io/library/nginx", DEFAULT_REGISTRY),
            ("example.com/shop/web:2", "example.com"),
            ("localhost/web", "localhost"),
            ("127.0.0.1:5000/web@sha256:00", "127.0.0.1:5000"),
        ] {
            assert_eq!(registry(image), expected);
        }
    }
}
