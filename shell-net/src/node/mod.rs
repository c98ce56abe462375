//! The production node: the core, wired to the disk, the keeper, its peers and the API.

#[allow(dead_code)]
pub(crate) mod engine;
#[cfg(test)]
pub(crate) mod testing;

#[cfg(test)]
mod tests {
    use berth_core::membership::FOUNDER;
    use berth_core::request::{Reply, Request};

    use crate::identity::hash_token;

    #[tokio::test]
    async fn a_handle_serves_the_admin_token_and_no_other() {
        let handle = super::testing::one_node("right").await;
        assert_eq!(handle.leader(), Some(FOUNDER));
        assert!(matches!(handle.call(hash_token("right"), Request::Read).await, Reply::State(_)));
        assert!(matches!(handle.call(hash_token("no"), Request::Read).await, Reply::Unauthorized));
    }
}
