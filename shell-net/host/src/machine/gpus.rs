//! Finding the machine's NVIDIA GPUs, through the driver's NVML library if there is one.

use berth_core::model::{ByteCount, Gpu, MAX_GPUS};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

/// Returns the GPUs in PCI order, which is how instances are told to number them. It gives all or
/// none, because a list with a hole would give later devices the wrong numbers.
pub fn detect() -> Vec<Gpu> {
    let mut gpus = match Nvml::init().and_then(|nvml| devices(&nvml)) {
        Ok(gpus) => gpus,
        // The driver does not load on a machine with no device.
        Err(NvmlError::LibloadingError(_) | NvmlError::DriverNotLoaded) => Vec::new(),
        Err(error) => {
            tracing::warn!("offering no GPUs, because NVML failed: {error}. --gpu declares them");
            Vec::new()
        }
    };
    if gpus.len() > MAX_GPUS {
        tracing::warn!("offering the first {MAX_GPUS} of this machine's {} GPUs", gpus.len());
        gpus.truncate(MAX_GPUS);
    }
    gpus
}

fn devices(nvml: &Nvml) -> Result<Vec<Gpu>, NvmlError> {
    let mut found = Vec::new();
    for index in 0..nvml.device_count()? {
        let device = nvml.device_by_index(index)?;
        let (pci, memory) = (device.pci_info()?, ByteCount(device.memory_info()?.total));
        let gpu = Gpu { vendor: "nvidia".to_owned(), model: device.name()?, memory };
        found.push(((pci.domain, pci.bus, pci.device), gpu));
    }
    found.sort_by_key(|(address, _)| *address);
    Ok(found.into_iter().map(|(_, gpu)| gpu).collect())
}
