//! For one slot of a workload, the rules that each node fails.

use berth_core::model::{Name, Shortage, refusal};
use berth_file::schema::FileJson;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Problem;
use crate::words::word;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExplainQuery {
    /// The slot to explain. The default is the first that has no ready node, or else 0.
    pub slot: Option<u32>,
    /// One server answers alone: it needs no quorum, and may be behind.
    pub stale: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileQuestion {
    #[schemars(with = "FileJson")]
    pub file: serde_json::Value,
    /// The workload to explain. The default is each of the file's workloads.
    pub name: Option<Name>,
    pub slot: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    /// Why the file, or the queued group, would be refused now.
    pub refusal: Option<Problem>,
    pub workloads: Vec<ExplainedSlot>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExplainedSlot {
    pub namespace: String,
    pub name: String,
    pub slot: u32,
    /// Where the workload's spec is from: `workload`, `reservation`, `queue` or `file`.
    pub source: String,
    pub policy: String,
    pub nodes: Vec<ExplainedNode>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExplainedNode {
    pub name: String,
    /// Whether the slot is on this node, or has its place here. For a file, whether it would be.
    pub chosen: bool,
    /// The rules that the node fails. There are none if it could take the slot.
    pub objections: Vec<Objection>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Objection {
    pub rule: String,
    /// Words that follow the node's name in a sentence.
    pub message: String,
    /// How much of an amount the node lacks, in thousandths of a core or a GPU, or in bytes.
    pub short_by: Option<u64>,
}

impl Objection {
    /// Converts one of the core's objections. A shortage becomes one objection for each amount.
    pub fn each_of(objection: &refusal::Objection) -> Vec<Self> {
        let &refusal::Objection::Short(Shortage { amounts, gpu_thousandths, instances }) =
            objection
        else {
            let (rule, message) = (word(objection), objection.to_string());
            return vec![Self { rule, message, short_by: None }];
        };
        let alone = |rule, by: u64, set: &dyn Fn(&mut Shortage)| {
            let mut shortage = Shortage::default();
            set(&mut shortage);
            let message = refusal::Objection::Short(shortage).to_string();
            (by > 0).then(|| Self { rule: word(rule), message, short_by: Some(by) })
        };
        let each = [
            alone("cpu", amounts.cpu.0, &|it| it.amounts.cpu = amounts.cpu),
            alone("memory", amounts.memory.0, &|it| it.amounts.memory = amounts.memory),
            alone("disk", amounts.disk.0, &|it| it.amounts.disk = amounts.disk),
            alone("gpus", gpu_thousandths, &|it| it.gpu_thousandths = gpu_thousandths),
            alone("instances", instances.into(), &|it| it.instances = true),
        ];
        each.into_iter().flatten().collect()
    }
}
