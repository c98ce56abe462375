//! The shapes of GPU instances that the cluster has admitted, by frequency. The `pack` policy keeps
//! room for what is typical, and this is all that it knows of what is to come.

use std::cmp::Reverse;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use crate::model::spec::Template;
use crate::model::{Amounts, GpuDemand};

const TYPICAL_SHAPES: usize = 64;
const REMEMBERED_SHAPES: usize = 512;
/// Past this many instances the counts are halved, so that old habits fade.
const MEMORY_INSTANCES: u64 = 16_384;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct DemandShape {
    pub amounts: Amounts,
    pub gpu: Option<GpuDemand>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Mix {
    #[serde(deserialize_with = "crate::format::collect")]
    seen: OrdMap<DemandShape, u64>,
    /// How many more instances to see before `typical` is worked out again. Until then `typical`
    /// stands still, which is what lets the planner keep its scores.
    until_refresh: u64,
    typical: Arc<Vec<(DemandShape, u64)>>,
}

impl DemandShape {
    pub fn of(template: &Template) -> Self {
        Self { amounts: template.demand, gpu: template.gpu.clone() }
    }
}

impl Mix {
    pub fn learn(&mut self, template: &Template, instances: u32) {
        if template.gpu.is_none() || instances == 0 {
            return;
        }
        *self.seen.entry(DemandShape::of(template)).or_default() += u64::from(instances);
        self.until_refresh = self.until_refresh.saturating_sub(instances.into());
        if self.until_refresh == 0 || self.seen.len() > 2 * REMEMBERED_SHAPES {
            self.refresh();
        }
    }

    fn refresh(&mut self) {
        let mut shapes: Vec<_> = self.seen.clone().into_iter().collect();
        shapes.sort_by_key(|&(_, count)| Reverse(count));
        shapes.truncate(REMEMBERED_SHAPES);
        let total =
            |shapes: &[(DemandShape, u64)]| shapes.iter().map(|(_, count)| count).sum::<u64>();
        while total(&shapes) > MEMORY_INSTANCES {
            shapes.iter_mut().for_each(|(_, count)| *count /= 2);
        }
        shapes.retain(|&(_, count)| count > 0);
        self.until_refresh = total(&shapes) / 2 + 1;
        self.typical = Arc::new(shapes.iter().take(TYPICAL_SHAPES).cloned().collect());
        self.seen = shapes.into_iter().collect();
    }

    /// The commonest shapes, each with how often it was seen.
    pub fn typical(&self) -> &Arc<Vec<(DemandShape, u64)>> {
        &self.typical
    }
}
