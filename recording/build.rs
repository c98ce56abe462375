//! Names the build by the source that decides what a recording holds, and what the core makes of it.

use std::error::Error;
use std::fs;

use twox_hash::XxHash3_64;
use walkdir::WalkDir;

fn main() -> Result<(), Box<dyn Error>> {
    let mut source = Vec::new();
    for directory in ["../core/src", "src"] {
        println!("cargo::rerun-if-changed={directory}");
        for entry in WalkDir::new(directory).sort_by_file_name() {
            let path = entry?.into_path();
            if path.extension().is_some_and(|ending| ending == "rs") {
                source.extend(fs::read(path)?);
            }
        }
    }
    println!("cargo::rustc-env=BERTH_SOURCE={:016x}", XxHash3_64::oneshot(&source));
    Ok(())
}
