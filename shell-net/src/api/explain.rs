//! The routes that weigh one slot of a workload against every node.

use axum::Json;
use berth_api::error::ApiError;
use berth_api::explain::{
    ExplainQuery, ExplainedNode, ExplainedSlot, Explanation, FileQuestion, Objection,
};
use berth_api::words::word;
use berth_core::leader;
use berth_core::model::refusal::{Refusal, WorkloadRefusal};
use berth_core::model::spec::{Group, Spec, Topology};
use berth_core::model::{FullName, Name};
use berth_core::rules::{placement, workload};
use berth_core::state::{Instance, InstanceKey, State, Workload};

use super::caller::Caller;
use super::extract::{Body, Freshness, Named, Params};
use super::workloads::{find, read_group};

/// The answer about a whole file may cover this many workloads times nodes.
const MAX_VERDICTS: usize = 100_000;

pub(super) async fn workload(
    caller: Caller,
    Named(name): Named,
    Params(ExplainQuery { slot, stale }): Params<ExplainQuery>,
) -> Result<Json<Explanation>, ApiError> {
    let state = caller.read(stale).await?;
    caller
        .share
        .off_thread(move || of_name(&state, &state.workload_name(&name), slot).map(Json))
        .await
}

pub(super) async fn file(
    caller: Caller,
    Params(Freshness { stale }): Params<Freshness>,
    Body(FileQuestion { file, name, slot }): Body<FileQuestion>,
) -> Result<Json<Explanation>, ApiError> {
    let (group, state) = (read_group(&caller, file).await?, caller.read(stale).await?);
    caller.may_read(Some(&group.namespace))?;
    let invalid = |message: String| Err(ApiError::invalid_body(message));
    match &name {
        Some(name) if group.specs.iter().all(|spec| spec.name != *name) => {
            invalid(format!("the file has no workload {name}"))
        }
        None if group.specs.len() * state.members.remaining().count() > MAX_VERDICTS => invalid(
            format!("{MAX_VERDICTS} workloads times nodes can be explained at once: name one"),
        ),
        _ => {
            caller
                .share
                .off_thread(move || {
                    let group = workload::completed(&state, group);
                    of_group(&state, &group, name.as_ref(), slot, "file").map(Json)
                })
                .await
        }
    }
}

fn of_name(state: &State, name: &FullName, slot: Option<u32>) -> Result<Explanation, ApiError> {
    if let Some(queued) = state.queue.of_workload(name) {
        return of_group(state, &queued.group, Some(&name.name), slot, "queue");
    }
    let explained = if let Some(held) = state.reservations.of_workload(name) {
        let (index, spec) = ((0..).zip(&held.group.specs))
            .find(|(_, spec)| spec.name == name.name)
            .expect("a reservation has the workloads that it holds");
        let slot = slot.unwrap_or(0);
        let place = held.places.iter().find(|place| (place.spec, place.slot) == (index, slot));
        let instance = place.map(|place| held.instance(place));
        weigh(state, &name.namespace, spec, (slot, instance.as_ref()), "reservation")?
    } else {
        let workload = find(state, name)?;
        let slot = choose_slot(state, Some(workload), slot);
        weigh(state, &name.namespace, workload.spec(), slot, "workload")?
    };
    Ok(Explanation { refusal: None, workloads: vec![explained] })
}

/// Explains a group's workloads. A group that fits is weighed as it would be placed, and one that
/// does not is weighed against the cluster as it is.
fn of_group(
    state: &State,
    group: &Group,
    only: Option<&Name>,
    slot: Option<u32>,
    source: &str,
) -> Result<Explanation, ApiError> {
    let preview = leader::preview(state, group, Default::default());
    let state = preview.as_ref().map_or(state, |preview| &preview.after);
    let specs = group.specs.iter().filter(|spec| only.is_none_or(|only| spec.name == *only));
    let explained = specs.map(|spec| {
        let slot =
            choose_slot(state, state.workloads.named(&spec.full_name(&group.namespace)), slot);
        weigh(state, &group.namespace, spec, slot, source)
    });
    let workloads = explained.collect::<Result<_, _>>()?;
    Ok(Explanation { refusal: preview.err().map(|why| ApiError::from(why).problem), workloads })
}

fn choose_slot<'a>(
    state: &'a State,
    workload: Option<&Workload>,
    asked: Option<u32>,
) -> (u32, Option<&'a Instance>) {
    let is_ready = |node| state.members.is_live(node);
    let homeless = || {
        let workload = workload?;
        let mut slots = state.instances.of(workload.id).take(workload.target() as usize);
        let found =
            slots.find(|(_, one)| !one.hold().or(one.current()).is_some_and(|p| is_ready(p.node)));
        found.map(|(key, _)| key.slot)
    };
    let slot = asked.or_else(homeless).unwrap_or(0);
    (
        slot,
        workload
            .and_then(|workload| state.instances.get(InstanceKey { workload: workload.id, slot })),
    )
}

fn weigh(
    state: &State,
    namespace: &Name,
    spec: &Spec,
    (slot, instance): (u32, Option<&Instance>),
    source: &str,
) -> Result<ExplainedSlot, Refusal> {
    let slots = spec.topology.target();
    if slot >= slots.max(1) && !(spec.topology == Topology::EveryNode && instance.is_some()) {
        let workload = spec.full_name(namespace);
        return Err(WorkloadRefusal::SlotNotFound { workload, slot, slots }.into());
    }
    let home = instance.and_then(|one| one.hold().or(one.current())).map(|newest| newest.node);
    let verdicts = placement::explain(state, namespace, spec, instance).into_iter();
    let mut nodes: Vec<_> = verdicts
        .map(|(member, objections)| ExplainedNode {
            name: member.name.to_string(),
            chosen: home == Some(member.id),
            objections: objections.iter().flat_map(Objection::each_of).collect(),
        })
        .collect();
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(ExplainedSlot {
        namespace: namespace.to_string(),
        name: spec.name.to_string(),
        slot,
        source: source.to_owned(),
        policy: word(spec.policy()),
        nodes,
    })
}
