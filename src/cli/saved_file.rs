//! The file of `plan --out` and `apply --saved`.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use crate::cluster::TargetError;
use crate::ops::SavedPlan;

/// The largest file that is read, in MiB. An item takes some 300 bytes.
const LARGEST: u64 = 64;

pub fn write(saved: &SavedPlan, path: &Path) -> Result<(), TargetError> {
    fs::write(path, saved.to_text()).map_err(|error| {
        let message = format!("cannot write {}: {error}", path.display());
        TargetError::usage(message, "check the path given to --out")
    })
}

pub fn open(path: &Path) -> Result<SavedPlan, TargetError> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take((LARGEST << 20) + 1).read_to_end(&mut bytes));
    if let Err(error) = read {
        let message = format!("cannot read {name}: {error}");
        return Err(TargetError::usage(message, "check the path given to --saved"));
    }
    if bytes.len() as u64 > LARGEST << 20 {
        let message = format!("{name} is larger than {LARGEST} MiB, the limit for a saved plan");
        return Err(TargetError::usage(message, "check that this is the file you meant"));
    }
    SavedPlan::read(&name, &bytes)
}
