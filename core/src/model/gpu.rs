//! GPUs. Each device is counted in thousandths and is never overcommitted. An instance takes a
//! share of one device, or whole devices of one node.

use serde::{Deserialize, Serialize};

use super::{ByteCount, InvalidAmount};

/// The most GPUs that one node may have.
pub const MAX_GPUS: usize = 16;
pub const WHOLE_GPU: u16 = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    pub vendor: String,
    pub model: String,
    pub memory: ByteCount,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GpuDemand {
    /// The demand is under 1,000 for a share of one device, and otherwise a multiple of 1,000.
    pub thousandths: u32,
    /// A device must be of one of these models. An empty list allows any.
    pub models: Vec<String>,
    pub vendor: Option<String>,
    /// The least memory that each device must have, whatever share of it is taken.
    pub min_memory: ByteCount,
}

/// Some of a node's devices, by their place in its list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuSet(u16);

/// Thousandths of each of a node's devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GpuShares(pub [u16; MAX_GPUS]);

/// Whether `wanted` is the model's name or a run of its words, in any case: `H100` and `h100 80gb`
/// both name `NVIDIA H100 80GB HBM3`, and `A10` does not name `A100`.
pub(crate) fn names_model(wanted: &str, model: &str) -> bool {
    fn words(text: &str) -> impl Iterator<Item = &str> + Clone {
        text.split([' ', '-', '_']).filter(|word| !word.is_empty())
    }
    let matches_from = |start| {
        let mut model = words(model).skip(start);
        words(wanted).all(|word| model.next().is_some_and(|next| next.eq_ignore_ascii_case(word)))
    };
    words(wanted).next().is_some() && (0..words(model).count()).any(matches_from)
}

impl GpuDemand {
    /// A demand that any model meets.
    pub fn new(thousandths: u32) -> Self {
        Self { thousandths, models: Vec::new(), vendor: None, min_memory: ByteCount(0) }
    }

    pub fn check(&self) -> Result<(), InvalidAmount> {
        let exact = self.devices() as u32 * u32::from(self.share()) == self.thousandths;
        (exact && (1..=MAX_GPUS).contains(&self.devices())).then_some(()).ok_or(InvalidAmount::Gpus)
    }

    pub fn devices(&self) -> usize {
        (self.thousandths / u32::from(WHOLE_GPU)).max(self.thousandths.min(1)) as usize
    }

    /// The thousandths that an instance takes of each of its devices.
    pub fn share(&self) -> u16 {
        self.thousandths.min(WHOLE_GPU.into()) as u16
    }

    pub(crate) fn accepts(&self, gpu: &Gpu) -> bool {
        gpu.memory >= self.min_memory
            && self.vendor.as_ref().is_none_or(|vendor| vendor.eq_ignore_ascii_case(&gpu.vendor))
            && (self.models.is_empty()
                || self.models.iter().any(|name| names_model(name, &gpu.model)))
    }

    /// The devices among `gpus` that meet the demand.
    pub(crate) fn eligible(&self, gpus: &[Gpu]) -> GpuSet {
        let mut previous = None;
        let accepted = gpus.iter().enumerate().filter(|&(_, gpu)| {
            let same = previous.filter(|&(other, _)| other == gpu);
            previous.insert(same.unwrap_or_else(|| (gpu, self.accepts(gpu)))).1
        });
        accepted.map(|(device, _)| device).collect()
    }
}

impl GpuSet {
    /// All the devices of a node that has `count` of them.
    pub(crate) fn first(count: usize) -> Self {
        Self(((1u32 << count) - 1) as u16)
    }

    pub fn iter(self) -> impl Iterator<Item = usize> + Clone {
        (0..MAX_GPUS).filter(move |device| self.0 & (1 << device) != 0)
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(crate) fn is_within(self, other: Self) -> bool {
        self.0 & !other.0 == 0
    }
}

impl FromIterator<usize> for GpuSet {
    fn from_iter<T: IntoIterator<Item = usize>>(devices: T) -> Self {
        Self(devices.into_iter().fold(0, |set, device| set | 1 << device))
    }
}

impl GpuShares {
    pub fn total(self) -> u64 {
        self.0.iter().map(|&share| u64::from(share)).sum()
    }

    pub(crate) fn of(devices: GpuSet, share: u16) -> Self {
        Self(std::array::from_fn(|device| share * (devices.0 >> device & 1)))
    }

    pub(crate) fn zip(self, other: Self, combine: impl Fn(u16, u16) -> u16) -> Self {
        Self(std::array::from_fn(|device| combine(self.0[device], other.0[device])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_is_named_by_whole_words_in_any_case() {
        for wanted in ["H100", "h100 80gb", "NVIDIA-H100", "NVIDIA H100 80GB HBM3"] {
            assert!(names_model(wanted, "NVIDIA H100 80GB HBM3"), "{wanted}");
        }
        for wanted in ["H10", "H100 HBM3", "", " "] {
            assert!(!names_model(wanted, "NVIDIA H100 80GB HBM3"), "{wanted}");
        }
    }

    #[test]
    fn a_demand_is_a_share_of_one_device_or_whole_devices() {
        let valid = |thousandths| GpuDemand::new(thousandths).check().is_ok();
        assert!([1, 999, 1000, 16_000].into_iter().all(valid));
        assert!(![0, 1500, 17_000, u32::MAX].into_iter().any(valid));
    }
}
