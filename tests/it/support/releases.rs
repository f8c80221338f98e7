//! What each release promised, as recorded under `tests/releases/COMMIT`.
//!
//! A promise is one line of text, such as a flag or a function's signature. Today's code may add
//! lines and may lose none.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/releases");

/// The directory of every release. There is at least one.
pub fn all() -> Vec<PathBuf> {
    let mut releases: Vec<_> = fs::read_dir(DIRECTORY)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    releases.sort();
    assert!(!releases.is_empty(), "{DIRECTORY} holds no release");
    releases
}

/// Where to record today's code as a release, if `RECORD_RELEASE` names one.
pub fn being_recorded() -> Option<PathBuf> {
    let directory = Path::new(DIRECTORY).join(std::env::var_os("RECORD_RELEASE")?);
    fs::create_dir_all(&directory).unwrap();
    Some(directory)
}

/// Fails when a line of `file` in any release is not among `today`.
#[track_caller]
pub fn assert_kept(file: &str, today: &BTreeSet<String>) {
    if let Some(release) = being_recorded() {
        let text: String = today.iter().map(|line| format!("{line}\n")).collect();
        fs::write(release.join(file), text).unwrap();
    }
    for release in all() {
        let path = release.join(file);
        let promised = fs::read_to_string(&path).unwrap();
        assert!(!promised.is_empty(), "{} is empty", path.display());
        let lost: Vec<&str> = promised
            .lines()
            .filter(|line| !today.contains(*line))
            .collect();
        assert!(
            lost.is_empty(),
            "{} promises what is gone or changed:\n{}",
            path.display(),
            lost.join("\n")
        );
    }
}
