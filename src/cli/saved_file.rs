//! The file of `plan --out` and `apply --saved`.

use std::fs;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::cluster::TargetError;
use crate::ops::SavedPlan;

/// In MiB. An item takes some 300 bytes.
const LARGEST: u64 = 64;

pub fn write(saved: &SavedPlan, path: &Path) -> Result<(), TargetError> {
    fs::write(path, saved.to_text()).map_err(|error| {
        TargetError::usage(
            format!("cannot write {}: {error}", path.display()),
            "check the path given to --out",
        )
    })
}

pub fn open(path: &Path) -> Result<SavedPlan, TargetError> {
    let name = path.display().to_string();
    let unreadable = |error| {
        TargetError::usage(
            format!("cannot read {name}: {error}"),
            "check the path given to --saved",
        )
    };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take((LARGEST << 20) + 1).read_to_end(&mut bytes))
        .map_err(unreadable)?;
    if bytes.len() as u64 > LARGEST << 20 {
        return Err(TargetError::usage(
            format!("{name} is larger than {LARGEST} MiB, the limit for a saved plan"),
            "check that this is the file you meant",
        ));
    }
    SavedPlan::read(&name, &bytes)
}
