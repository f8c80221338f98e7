//! What a process has used, as Linux counts it.

use std::{fs, time::Duration};

use anyhow::{Context, Result, bail};
use tokio::time::sleep;

/// `/proc` counts in hundredths of a second, whatever the kernel's own tick.
const TICKS_A_SECOND: f64 = 100.0;
/// The fields of `/proc/<pid>/stat` between the name and `utime`, which `stime` follows.
const FIELDS_BEFORE_UTIME: usize = 11;

#[derive(Clone, Copy)]
pub struct Usage(pub u32);

impl Usage {
    /// User and system time of all its threads, in seconds.
    pub fn cpu(self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0))?;
        let (_, after_name) = stat.rsplit_once(") ").context("no process name in stat")?;
        let ticks = after_name
            .split(' ')
            .skip(FIELDS_BEFORE_UTIME)
            .take(2)
            .map(str::parse::<f64>);
        Ok(ticks.sum::<Result<f64, _>>()? / TICKS_A_SECOND)
    }

    /// The highest RSS so far, in MiB.
    pub fn peak_rss(self) -> Result<f64> {
        self.mebibytes("VmHWM:")
    }

    /// RSS in MiB.
    pub fn rss(self) -> Result<f64> {
        self.mebibytes("VmRSS:")
    }

    /// Waits until it has used under 5% of a core for half a second.
    pub async fn idle(self) -> Result<()> {
        for _ in 0..1200 {
            let before = self.cpu()?;
            sleep(Duration::from_millis(500)).await;
            if self.cpu()? - before < 0.025 {
                return Ok(());
            }
        }
        bail!("process {} is still busy after ten minutes", self.0)
    }

    fn mebibytes(self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0))?;
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix(field))
            .context("the process has ended")?;
        Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? / 1024.0)
    }
}
