//! A list of nodes and a list of tasks, read from the CSV files of Alibaba's GPU cluster trace or
//! others with the same columns. Further columns are ignored, and a bad row is refused by its line.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_core::model::{
    Amounts, ByteCount, Gpu, GpuDemand, MAX_GPUS, MilliCpu, NodeName, Profile, WHOLE_GPU,
};
use csv::{ErrorKind, ReaderBuilder, StringRecord, Trim};
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub struct Lists {
    pub(super) nodes: Vec<(NodeName, Profile)>,
    pub(super) tasks: Vec<Task>,
}

pub(super) struct Task {
    pub demand: Amounts,
    pub gpu: Option<GpuDemand>,
    /// The task names GPU models, and no node has any of them.
    pub fits_nowhere: bool,
}

#[derive(Deserialize)]
struct NodeRow {
    cpu_milli: u32,
    memory_mib: u32,
    gpu: u16,
    #[serde(default)]
    model: String,
}

#[derive(Deserialize)]
struct TaskRow {
    cpu_milli: u32,
    memory_mib: u32,
    num_gpu: u16,
    gpu_milli: u16,
    #[serde(default)]
    gpu_spec: String,
}

/// The models that nodes have. Berth would take `V100` to name `V100 32GB` too, and in these lists
/// it does not, so each model goes by its number.
#[derive(Default)]
struct Models(Vec<String>);

impl Lists {
    pub fn read(nodes_file: &Path, tasks_file: &Path) -> Result<Self> {
        let mut models = Models::default();
        let profiles = read(nodes_file, |row: NodeRow| row.profile(&mut models))?;
        ensure!(!models.0.is_empty(), "{}: no node has a GPU", nodes_file.display());
        let tasks = read(tasks_file, |row: TaskRow| row.task(&models))?;
        let any_gpu = tasks.iter().any(|task| task.gpu.is_some());
        ensure!(any_gpu, "{}: no task asks for a GPU", tasks_file.display());
        Ok(Self { nodes: (0..).map(crate::scenario::node_name).zip(profiles).collect(), tasks })
    }

    pub(super) fn gpus(&self) -> u64 {
        self.nodes.iter().map(|(_, profile)| profile.gpus.len() as u64).sum()
    }
}

impl Task {
    pub fn gpu_thousandths(&self) -> u64 {
        self.gpu.as_ref().map_or(0, |gpu| gpu.thousandths.into())
    }
}

impl NodeRow {
    fn profile(self, models: &mut Models) -> Result<Profile> {
        ensure!(usize::from(self.gpu) <= MAX_GPUS, "gpu: a node may have {MAX_GPUS} at most");
        let address = SocketAddr::from(([192, 0, 2, 1], 7400));
        let mut profile = Profile::new(address, amounts(self.cpu_milli, self.memory_mib));
        if self.gpu > 0 {
            ensure!(!self.model.is_empty(), "model: a node with GPUs needs one");
            let model = models.add(self.model);
            let gpu = Gpu { vendor: "nvidia".to_owned(), model, memory: ByteCount(0) };
            profile.gpus = vec![gpu; self.gpu.into()];
        }
        profile.check()?;
        Ok(profile)
    }
}

impl TaskRow {
    fn task(self, models: &Models) -> Result<Task> {
        // Berth admits nothing that asks for nothing.
        let mut demand = amounts(self.cpu_milli.max(1), self.memory_mib);
        demand.memory.0 = demand.memory.0.max(1);
        demand.check()?;
        let thousandths = match (self.num_gpu, self.gpu_milli) {
            (0, 0) => return Ok(Task { demand, gpu: None, fits_nowhere: false }),
            (1, 1..WHOLE_GPU) | (1.., WHOLE_GPU) => {
                u32::from(self.num_gpu) * u32::from(self.gpu_milli)
            }
            (gpus, share) => bail!(
                "num_gpu {gpus} does not go with gpu_milli {share}: a task takes no GPU (0 and 0), \
                 a share of one (1 and under 1000) or whole ones (any number and 1000)"
            ),
        };
        let gpu = GpuDemand { models: models.among(&self.gpu_spec), ..GpuDemand::new(thousandths) };
        gpu.check()?;
        let fits_nowhere = gpu.models.is_empty() && !self.gpu_spec.is_empty();
        Ok(Task { demand, gpu: Some(gpu), fits_nowhere })
    }
}

impl Models {
    fn add(&mut self, model: String) -> String {
        let known = self.0.iter().position(|known| *known == model);
        self.0.extend(known.is_none().then_some(model));
        known.unwrap_or(self.0.len() - 1).to_string()
    }

    /// The models that a task names, always in one order, so that tasks which list the same models
    /// have the same shape.
    fn among(&self, spec: &str) -> Vec<String> {
        let named = |number: &usize| spec.split('|').any(|name| name.trim() == self.0[*number]);
        (0..self.0.len()).filter(named).map(|number| number.to_string()).collect()
    }
}

fn amounts(cpu_milli: u32, memory_mib: u32) -> Amounts {
    let (cpu, memory) = (MilliCpu(cpu_milli.into()), ByteCount(u64::from(memory_mib) << 20));
    Amounts { cpu, memory, disk: ByteCount(0) }
}

fn read<R: DeserializeOwned, T>(
    file: &Path,
    mut convert: impl FnMut(R) -> Result<T>,
) -> Result<Vec<T>> {
    let text = std::fs::read_to_string(file);
    let text = text.with_context(|| format!("cannot read {}", file.display()))?;
    // The csv crate would give each row that follows a CRLF the number of the line before.
    let text = text.replace("\r\n", "\n");
    let mut reader =
        ReaderBuilder::new().trim(Trim::All).flexible(true).from_reader(text.as_bytes());
    let headers = reader.headers()?.clone();
    let mut items = Vec::new();
    for record in reader.records() {
        let record = record?;
        let line = record.position().map_or(0, csv::Position::line);
        let item = row(&record, &headers).and_then(&mut convert);
        items.push(item.with_context(|| format!("{}:{line}", file.display()))?);
    }
    Ok(items)
}

fn row<R: DeserializeOwned>(record: &StringRecord, headers: &StringRecord) -> Result<R> {
    let (fields, columns) = (record.len(), headers.len());
    ensure!(fields == columns, "it has {fields} fields, and the header has {columns}");
    record.deserialize(Some(headers)).map_err(|error| match error.kind() {
        ErrorKind::Deserialize { err, .. } => match err.field().map(|field| field as usize) {
            Some(at) => anyhow!("{} cannot be {:?}: {}", &headers[at], &record[at], err.kind()),
            None => anyhow!("{}", err.kind()),
        },
        _ => error.into(),
    })
}
