//! Clients that read a list page by page, from any server, while things come and go.

use berth_core::state::{Filter, Listed, Page, Paged, State};
use berth_core::wire::{Reply, Request};

use super::{World, WorldMark};
use crate::scenario::{List, Listing, TABLE};

pub(crate) struct Walk {
    pub text: String,
    pub listing: Listing,
    /// The ids on each page so far, and the state that it was answered from.
    pub pages: Vec<(Vec<u64>, State)>,
}

impl World {
    pub(super) fn read_page(&mut self, mut walk: Walk, after: Option<u64>) {
        let text = walk.text.clone();
        let sequel = move |world: &mut World, reply: &Reply| {
            let Reply::State(state) = reply else { return };
            let (ids, next) = page(state, &walk.listing, after);
            // A list that never ends has to repeat itself.
            let repeats = walk.pages.iter().any(|(earlier, _)| *earlier == ids);
            walk.pages.push((ids, State::clone(state)));
            if next.is_none() || repeats {
                return world.check(|checker, world| checker.listed(world, &walk));
            }
            world.trace.mark(WorldMark::ListHadMorePages);
            let pause = world.millis(0..=1500);
            world.after(pause, move |world| world.read_page(walk, next));
        };
        self.call(text, Request::Read, None, Some(Box::new(sequel)));
    }
}

fn page(state: &State, listing: &Listing, after: Option<u64>) -> (Vec<u64>, Option<u64>) {
    fn ids(paged: &Paged<impl Listed>) -> (Vec<u64>, Option<u64>) {
        (paged.items.iter().map(|item| item.id()).collect(), paged.next)
    }
    let tests = listing.except.iter().flat_map(|table| format!("{TABLE}!={table}").parse());
    let filter = Filter { labels: tests.collect(), ..Filter::default() };
    let page = Page { after, limit: listing.limit.get() };
    match listing.of {
        List::Workloads => ids(&state.workloads.list(&filter, page)),
        List::Nodes => ids(&state.members.list(&filter, page)),
        List::Volumes => ids(&state.volumes.list(&filter, page)),
        List::Reservations => ids(&state.reservations.list(&filter, page)),
        List::Hostnames => ids(&state.routing.list_hostnames(&filter, page)),
        List::IpLeases => ids(&state.routing.list_ip_leases(&filter, page)),
    }
}
