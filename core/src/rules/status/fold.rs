//! Statuses, and how those of several resources make one.

use crate::model::Exit;
use crate::model::spec::{DriverKind, Resource};
use crate::state::{Placement, ResourceState, State, Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Up,
    Down,
    Warn,
    StandbyUp,
    StandbyDown,
    #[strum(serialize = "n/a")]
    NotApplicable,
    Undefined,
}

/// The status of one placement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folded {
    /// The status of the required resources, which syncs and tasks are not.
    pub avail: Status,
    pub optional: Status,
    pub overall: Status,
    /// The status of each resource, in the order of the template.
    pub resources: Vec<Status>,
}

impl Status {
    /// Makes one status of several. The result depends only on which statuses are present, so their
    /// order cannot matter.
    pub fn fold(statuses: impl IntoIterator<Item = Self>) -> Self {
        let present = statuses.into_iter().fold(0u8, |set, status| set | 1 << status as u8);
        let has = |status: Self| present & 1 << status as u8 != 0;
        let mixed = (has(Self::Up) && has(Self::Down))
            || ((has(Self::Up) || has(Self::StandbyUp)) && has(Self::StandbyDown));
        let by_rank =
            [Self::Warn, Self::Up, Self::StandbyUp, Self::StandbyDown, Self::Down, Self::Undefined];
        let highest = by_rank.into_iter().find(|&status| has(status));
        if mixed { Self::Warn } else { highest.unwrap_or(Self::NotApplicable) }
    }
}

pub fn folded(state: &State, workload: &Workload, placement: &Placement) -> Folded {
    let declared = &placement.template().resources;
    let resources: Vec<_> = (0..declared.len())
        .map(|index| resource_status(state, workload, placement, index))
        .collect();
    let of = |counts: fn(&Resource) -> bool| {
        Status::fold(
            declared
                .iter()
                .zip(&resources)
                .filter(|(resource, _)| counts(resource))
                .map(|(_, &status)| status),
        )
    };
    Folded {
        avail: of(Resource::is_required),
        optional: of(|resource| resource.optional),
        overall: of(|_| true),
        resources,
    }
}

fn resource_status(
    state: &State,
    workload: &Workload,
    placement: &Placement,
    index: usize,
) -> Status {
    let resource = &placement.template().resources[index];
    let reported = placement
        .condition()
        .and_then(|condition| condition.resources.get(index))
        .map(|is| is.state);
    let (up, down) = match placement.revision.standby {
        true => (Status::StandbyUp, Status::StandbyDown),
        false => (Status::Up, Status::Down),
    };
    let failing = || {
        let last = workload.monitor.results.get(&resource.id);
        last.is_some_and(|(_, exit)| *exit != Exit::SUCCESS)
            || workload.rpo_breaches().any(|(sync, ..)| *sync == resource.id)
    };
    match reported.unwrap_or_default() {
        _ if resource.disabled => Status::NotApplicable,
        _ if resource.kind() >= DriverKind::Sync && failing() => Status::Warn,
        _ if resource.kind() >= DriverKind::Sync => Status::NotApplicable,
        _ if !state.members.is_live(placement.node) || placement.is_revoked() => Status::Undefined,
        ResourceState::Up => up,
        ResourceState::Unhealthy => Status::Warn,
        ResourceState::Completed => Status::NotApplicable,
        ResourceState::Down
        | ResourceState::Starting
        | ResourceState::Restarting
        | ResourceState::Halted
        | ResourceState::Failed => down,
    }
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use crate::rules::status::fold::Status;
    use crate::rules::status::fold::Status::*;

    #[test]
    fn every_pair_of_statuses_folds_as_the_table_says() {
        // Rows and columns are in the order of the enum.
        let table = [
            [Up, Warn, Warn, Up, Warn, Up, Up],
            [Warn, Down, Warn, StandbyUp, StandbyDown, Down, Down],
            [Warn, Warn, Warn, Warn, Warn, Warn, Warn],
            [Up, StandbyUp, Warn, StandbyUp, Warn, StandbyUp, StandbyUp],
            [Warn, StandbyDown, Warn, Warn, StandbyDown, StandbyDown, StandbyDown],
            [Up, Down, Warn, StandbyUp, StandbyDown, NotApplicable, Undefined],
            [Up, Down, Warn, StandbyUp, StandbyDown, Undefined, Undefined],
        ];
        for (first, row) in Status::iter().zip(table) {
            for (second, expected) in Status::iter().zip(row) {
                assert_eq!(Status::fold([first, second]), expected, "{first:?} with {second:?}");
            }
        }
        assert_eq!(Status::fold([]), NotApplicable);
    }

    #[test]
    fn the_order_of_resources_does_not_matter() {
        let all: Vec<_> = Status::iter().collect();
        for number in 0..all.len().pow(5) {
            let digit = |place: u32| all[number / all.len().pow(place) % all.len()];
            let mut statuses: Vec<_> = (0..5).map(digit).collect();
            let folded = Status::fold(statuses.clone());
            statuses.sort_by_key(|&status| status as u8);
            assert_eq!(Status::fold(statuses.clone()), folded, "{statuses:?}");
        }
    }

    /// Folding pair by pair would hide the resource that is down, if the standby came first.
    #[test]
    fn a_standby_does_not_hide_a_resource_that_is_down_beside_one_that_is_up() {
        assert_eq!(Status::fold([StandbyUp, Down, Up]), Warn);
    }
}
