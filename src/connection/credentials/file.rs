//! Reads kubeconfigs and the files that they name, up to a limit.

use std::{fs::File, io::Read, path::Path};

use super::error::{MAX_MIB, Problem};

pub(super) fn read(path: &Path) -> Result<Vec<u8>, Problem> {
    let limit = MAX_MIB << 20;
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|source| Problem::Unreadable {
            path: path.into(),
            source,
        })?;
    if bytes.len() as u64 > limit {
        return Err(Problem::TooLarge(path.into()));
    }
    Ok(bytes)
}

/// UTF-8, or the UTF-16 that PowerShell's `>` writes.
pub(super) fn text(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Runs work that reads files where it cannot hold up other tasks.
pub(super) async fn off_the_runtime<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(Problem::Panicked)?
}
