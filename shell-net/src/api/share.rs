//! What the API may take of a server, and each token's share of that. Renewals and Raft have the
//! rest, whatever clients ask.
//!
//! A request waits first for room in its token's share, and then in the whole. So no token has more
//! than its share in line, and tokens take turns.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, Weak};

use berth_api::error::ApiError;
use berth_core::model::TokenHash;
use berth_core::rules::backfill::BackfillChange;
use berth_core::wire::{CALL_TIMEOUT, Change, Unavailable};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::extract::MAX_BODY_BYTES;

const THREADS: u32 = 4;
/// With this, a heavy request gets a third of what an ordinary thread does of a busy core.
const NICENESS: i32 = 5;
/// Up to this size, a body is parsed in less time than it takes to pass it to another thread.
const SMALL_BODY_BYTES: usize = 8 << 10;
/// The weight of the largest change. The core takes about one of those at a time from each server.
const HEAVIEST: u32 = 1000;

/// The bytes of bodies, the threads, and the weight of changes that one token may have in use.
const SHARE: [u32; 3] = [MAX_BODY_BYTES as u32, THREADS / 2, HEAVIEST];
const WHOLE: [u32; 3] = [3 * MAX_BODY_BYTES as u32, THREADS, HEAVIEST * 5 / 4];

#[derive(Clone, Copy)]
enum Kind {
    Bytes,
    Threads,
    Weight,
}

type Pools = [Arc<Semaphore>; 3];
pub(super) type Room = [OwnedSemaphorePermit; 2];

pub(super) struct Budget {
    whole: Arc<Pools>,
    shares: Mutex<BTreeMap<TokenHash, Weak<Pools>>>,
}

/// One request's use of its token's share.
#[derive(Clone)]
pub(super) struct Share {
    pools: [Arc<Pools>; 2],
    /// The room of its body, which lasts as long as all that is made from that.
    body: Arc<Mutex<Option<Room>>>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { whole: pools(WHOLE), shares: Mutex::default() }
    }
}

impl Budget {
    pub fn share(&self, token: TokenHash) -> Share {
        let mut shares = self.shares.lock().expect("no holder panics");
        let own = shares.get(&token).and_then(Weak::upgrade).unwrap_or_else(|| {
            let own = pools(SHARE);
            shares.retain(|_, share| share.strong_count() > 0);
            shares.insert(token, Arc::downgrade(&own));
            own
        });
        Share { pools: [own, self.whole.clone()], body: Arc::default() }
    }
}

impl Share {
    /// Call this before a body is read, so that one which has no room costs nothing.
    pub async fn take_body(&self, bytes: usize) -> Result<(), ApiError> {
        let room = self.take_in_time(Kind::Bytes, bytes).await?;
        *self.body.lock().expect("no holder panics") = Some(room);
        Ok(())
    }

    pub async fn take_change(&self, change: &Change) -> Result<Room, ApiError> {
        self.take_in_time(Kind::Weight, weight(change)).await
    }

    /// Runs work that grows with the cluster or the request on a thread of low priority. That is
    /// never refused, since it may follow a change that has been made.
    pub async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        static POOL: LazyLock<Runtime> = LazyLock::new(|| {
            let mut pool = Builder::new_current_thread();
            pool.max_blocking_threads(THREADS as usize).thread_name("berth-heavy");
            // On Linux this sets the calling thread's alone.
            pool.on_thread_start(|| _ = rustix::process::nice(NICENESS));
            pool.build().expect("it opens nothing")
        });
        // The work goes on if its client leaves, and so must its claims.
        let claims = (self.take(Kind::Threads, 1).await, self.clone());
        let done = POOL.spawn_blocking(move || (work(), drop(claims)).0);
        done.await.map_err(ApiError::internal)?
    }

    /// Runs work that grows with the request's body alone: at once if that is small.
    pub async fn on_body<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let bytes =
            self.body.lock().expect("no holder panics").as_ref().map(|it| it[0].num_permits());
        match bytes.is_some_and(|bytes| bytes <= SMALL_BODY_BYTES) {
            true => work(),
            false => self.off_thread(work).await,
        }
    }

    async fn take_in_time(&self, kind: Kind, amount: usize) -> Result<Room, ApiError> {
        let room = tokio::time::timeout(CALL_TIMEOUT, self.take(kind, amount)).await;
        room.map_err(|_| ApiError::unavailable(Unavailable::Overloaded, false))
    }

    async fn take(&self, kind: Kind, amount: usize) -> Room {
        let amount = amount.min(SHARE[kind as usize] as usize) as u32;
        let take = async |pools: &Pools| {
            let pool = pools[kind as usize].clone();
            pool.acquire_many_owned(amount).await.expect("it is never closed")
        };
        [take(&self.pools[0]).await, take(&self.pools[1]).await]
    }
}

fn pools(sizes: [u32; 3]) -> Arc<Pools> {
    Arc::new(sizes.map(|size| Arc::new(Semaphore::new(size as usize))))
}

/// About how much of the core's time the change takes, in that of the smallest.
fn weight(change: &Change) -> usize {
    let group = match change {
        Change::Apply(group)
        | Change::ApplyOrQueue(group)
        | Change::ApplyIf(group, _)
        | Change::Create(group)
        | Change::Backfill(BackfillChange::Record(group)) => group,
        Change::Reserve(reserve) => &reserve.group,
        Change::Scale(_, target) => return 1 + *target as usize / 10,
        _ => return 1,
    };
    group.specs.iter().map(|spec| 1 + spec.topology.target() as usize / 10).sum()
}

#[tokio::test]
async fn a_token_that_has_used_its_share_is_refused_and_another_is_not() {
    let budget = Budget::default();
    let [first, second, other] = [1, 1, 2].map(|token| budget.share(TokenHash([token; 32])));
    first.take_body(MAX_BODY_BYTES).await.unwrap();
    assert_eq!(second.take_body(1).await.unwrap_err().problem.code, "overloaded");
    other.take_body(MAX_BODY_BYTES).await.unwrap();
    drop(first);
    second.take_body(MAX_BODY_BYTES).await.unwrap();
}
