//! Not a module: a test builds it as `libnvidia-ml.so.1`. It has two devices, and lists them
//! against their PCI order. With a file `gpu-lost` in the working directory, the second has failed.

use std::ffi::c_char;

const SUCCESS: u32 = 0;
const GPU_IS_LOST: u32 = 15;
/// Name, PCI bus and memory.
const DEVICES: [(&str, u32, u64); 2] = [("Tesla T4\0", 9, 16 << 30), ("NVIDIA L4\0", 3, 24 << 30)];

#[repr(C)]
pub struct PciInfo {
    legacy_bus_id: [c_char; 16],
    domain: u32,
    bus: u32,
}

#[repr(C)]
pub struct Memory {
    version: u32,
    total: u64,
}

#[unsafe(export_name = "nvmlInit_v2")]
extern "C" fn init() -> u32 {
    SUCCESS
}

#[unsafe(export_name = "nvmlShutdown")]
extern "C" fn shutdown() -> u32 {
    SUCCESS
}

#[unsafe(export_name = "nvmlDeviceGetCount_v2")]
extern "C" fn count(count: &mut u32) -> u32 {
    *count = DEVICES.len() as u32;
    SUCCESS
}

#[unsafe(export_name = "nvmlDeviceGetHandleByIndex_v2")]
extern "C" fn handle(index: u32, device: &mut usize) -> u32 {
    *device = index as usize;
    if index == 1 && std::path::Path::new("gpu-lost").exists() { GPU_IS_LOST } else { SUCCESS }
}

#[unsafe(export_name = "nvmlDeviceGetName")]
extern "C" fn name(device: usize, name: &mut [u8; 16], _length: u32) -> u32 {
    let text = DEVICES[device].0.as_bytes();
    name[..text.len()].copy_from_slice(text);
    SUCCESS
}

#[unsafe(export_name = "nvmlDeviceGetPciInfo_v3")]
extern "C" fn pci_info(device: usize, info: &mut PciInfo) -> u32 {
    info.bus = DEVICES[device].1;
    SUCCESS
}

#[unsafe(export_name = "nvmlDeviceGetMemoryInfo_v2")]
extern "C" fn memory(device: usize, memory: &mut Memory) -> u32 {
    memory.total = DEVICES[device].2;
    SUCCESS
}
