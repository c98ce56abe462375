//! Every route, with the least role that may call it and how it is kept to a token's namespace.
//! What a change needs beyond that, the core decides.

use axum::Extension;
use axum::http::Method;
use axum::routing::{MethodFilter, MethodRouter, on};
use berth_core::access::Role::{self, Admin, Operator, Reader};

use super::caller::{Access, Scope};
use super::{
    api_tokens, audit, backfill, cluster, events, exec, explain, hostnames, intents, inventory,
    ip_leases, join_tokens, life, logs, membership, namespaces, nodes, orchestrations, overlay,
    plan, pools, reservations, revisions, sandboxes, secrets, status, summaries, volumes, watch,
    workloads,
};
use crate::handle::Handle;

pub(super) struct Route {
    #[cfg_attr(not(test), expect(dead_code, reason = "the test of access lists every route"))]
    pub method: Method,
    pub path: String,
    pub handler: MethodRouter<Handle>,
}

pub(super) struct Table(Vec<Route>);

macro_rules! table {
    ($($method:ident $path:literal $role:ident $scope:ident $handler:path;)*) => {{
        let mut table = Table(Vec::new());
        $(table.add(Method::$method, $path, $role, Scope::$scope, $handler);)*
        table
    }};
}

/// `@` stands for the path of a namespace.
pub(super) fn all() -> Vec<Route> {
    let mut table = table! {
        GET "status" Reader Query status::show;
        GET "workloads" Reader Query summaries::list;
        GET "watch" Reader Query watch::next;
        GET "events" Reader Query events::list;
        GET "orchestrations" Reader Query orchestrations::list;
        GET "orchestrations/{id}" Reader Own orchestrations::show;
        POST "apply" Operator Own workloads::apply;
        POST "plan" Reader Own plan::show;
        POST "explain" Reader Own explain::file;

        GET "@/workloads/{name}" Reader Path workloads::show;
        DELETE "@/workloads/{name}" Operator Path workloads::delete;
        GET "@/workloads/{name}/explain" Reader Path explain::workload;
        GET "@/workloads/{name}/history" Reader Path revisions::history;
        GET "@/workloads/{name}/logs" Reader Path logs::stream;
        GET "@/workloads/{name}/exec" Operator Path exec::open;
        POST "@/workloads/{name}/scale" Operator Path revisions::scale;
        POST "@/workloads/{name}/rollback" Operator Path revisions::rollback;
        POST "@/workloads/{name}/touch" Operator Path life::touch;
        POST "@/workloads/{name}/extend" Operator Path life::extend;
        POST "@/workloads/{name}/switch" Operator Path life::switch;
        POST "@/workloads/{name}/giveback" Operator Path life::giveback;
        POST "@/sandboxes" Operator Path sandboxes::create;

        GET "reservations" Reader Query reservations::list;
        POST "reservations" Operator Own reservations::reserve;
        GET "@/reservations/{name}" Reader Path reservations::show;
        DELETE "@/reservations/{name}" Operator Path reservations::cancel;
        POST "@/reservations/{name}/renew" Operator Path reservations::renew;
        POST "@/reservations/{name}/promote" Operator Path reservations::promote;

        GET "namespaces" Reader Cluster namespaces::list;
        GET "@" Reader Path namespaces::show;
        PATCH "@" Admin Cluster namespaces::set;
        DELETE "@" Admin Cluster namespaces::delete;
        GET "inventory" Reader Cluster inventory::show;
        GET "pools" Reader Own pools::list;
        PUT "pools/{pool}" Admin Cluster pools::put;
        DELETE "pools/{pool}" Admin Cluster pools::delete;
        GET "volumes" Reader Query volumes::list;
        GET "@/volumes/{name}" Reader Path volumes::show;
        PUT "@/volumes/{name}" Operator Path volumes::ensure;
        DELETE "@/volumes/{name}" Operator Path volumes::delete;
        POST "@/volumes/{name}/resize" Operator Path volumes::resize;

        GET "nodes" Reader Cluster nodes::list;
        GET "nodes/{node}" Reader Cluster nodes::show;
        DELETE "nodes/{node}" Admin Cluster membership::remove;
        POST "nodes/{node}/confirm-off" Admin Cluster membership::confirm_off;
        POST "nodes/{node}/drain" Operator Cluster nodes::drain;
        POST "nodes/{node}/undrain" Operator Cluster nodes::undrain;
        POST "nodes/{node}/freeze" Operator Cluster nodes::freeze;
        POST "nodes/{node}/unfreeze" Operator Cluster nodes::unfreeze;
        PUT "nodes/{node}/maintenance" Operator Cluster membership::maintain;
        DELETE "nodes/{node}/maintenance" Operator Cluster membership::end_maintenance;
        PUT "nodes/{node}/fence-agent" Admin Cluster nodes::set_fence_agent;
        DELETE "nodes/{node}/fence-agent" Admin Cluster nodes::remove_fence_agent;

        GET "servers" Reader Own cluster::servers;
        GET "settings" Reader Own cluster::settings;
        PUT "settings" Admin Cluster cluster::configure;
        GET "floor" Reader Cluster membership::floor;
        POST "floor/raise" Admin Cluster membership::raise_floor;
        POST "snapshot" Admin Cluster cluster::snapshot;
        GET "join-tokens" Admin Cluster join_tokens::list;
        POST "join-tokens" Admin Cluster join_tokens::create;
        DELETE "join-tokens/{id}" Admin Cluster join_tokens::revoke;

        GET "secrets" Reader Query secrets::list;
        PUT "@/secrets/{name}" Operator Path secrets::set;
        DELETE "@/secrets/{name}" Operator Path secrets::delete;
        GET "cluster-key" Reader Cluster secrets::key;
        POST "cluster-key/rotate" Admin Cluster secrets::rotate;
        GET "api-tokens" Admin Query api_tokens::list;
        POST "api-tokens" Admin Own api_tokens::create;
        DELETE "api-tokens/{name}" Admin Own api_tokens::revoke;
        GET "backfill" Reader Cluster backfill::show;
        POST "backfill/draft" Admin Cluster backfill::draft;
        POST "backfill/steps" Admin Cluster backfill::take;
        POST "@/workloads/{name}/release" Operator Path backfill::release;
        GET "hostnames" Reader Query hostnames::list;
        GET "ask" Reader Own hostnames::ask;
        GET "dns-targets" Reader Own hostnames::dns_targets;
        POST "@/check-hostnames" Reader Path hostnames::check;
        DELETE "@/hostnames/{hostname}" Operator Path hostnames::release;
        POST "@/workloads/{name}/transfer" Operator Path hostnames::transfer;
        GET "blocklist" Reader Cluster hostnames::blocklist;
        PATCH "blocklist" Admin Cluster hostnames::edit_blocklist;
        GET "ip-leases" Reader Query ip_leases::list;
        DELETE "@/workloads/{name}/ip-leases/{port}" Operator Path ip_leases::release;
        GET "ip-pools" Reader Own ip_leases::pools;
        PUT "ip-pools/{pool}" Admin Cluster ip_leases::put_pool;
        DELETE "ip-pools/{pool}" Admin Cluster ip_leases::delete_pool;
        GET "overlay" Reader Cluster overlay::show;
        PUT "overlay" Admin Cluster overlay::switch;
        GET "metrics" Reader Cluster super::probes::metrics;
        GET "audit" Admin Query audit::list;
    };
    intents::add_routes(&mut table);
    table.0
}

impl Table {
    pub fn add<Arguments: 'static>(
        &mut self,
        method: Method,
        path: &str,
        role: Role,
        scope: Scope,
        handler: impl axum::handler::Handler<Arguments, Handle>,
    ) {
        let filter = MethodFilter::try_from(method.clone()).expect("it is a usual method");
        let path = format!("/v1/{}", path.replace('@', "namespaces/{namespace}"));
        let handler = on(filter, handler).route_layer(Extension(Access { role, scope }));
        self.0.push(Route { method, path, handler });
    }
}
