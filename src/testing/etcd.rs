//! A control plane's etcd, with one backup of its data.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::Command,
};

use super::{flags, host::free_port, process::Process};

pub(super) struct Etcd {
    pub process: Process,
    binary: PathBuf,
    flags: Vec<String>,
    data: PathBuf,
    backup: PathBuf,
    log: PathBuf,
}

impl Etcd {
    pub fn start(binary: PathBuf, directory: &Path, client_url: &str) -> io::Result<Self> {
        let peer_url = format!("http://127.0.0.1:{}", free_port()?);
        let data = directory.join("etcd");
        let flags = flags::etcd(&data, client_url, &peer_url);
        let log = directory.join("etcd.log");
        Ok(Self {
            process: Process::spawn(&binary, &flags, &log)?,
            binary,
            flags,
            data,
            backup: directory.join("etcd-backup"),
            log,
        })
    }

    /// etcd is paused meanwhile, so the copy is what a crash would leave, and it can start from that.
    pub fn back_up(&mut self) -> io::Result<()> {
        self.process.signal("STOP")?;
        let copied = replace_directory(&self.backup, &self.data);
        self.process.signal("CONT")?;
        copied
    }

    pub fn restore(&mut self) -> io::Result<()> {
        if !self.backup.exists() {
            return Err(io::Error::other("etcd has not been backed up"));
        }
        self.process.kill()?;
        replace_directory(&self.data, &self.backup)?;
        self.process = Process::spawn(&self.binary, &self.flags, &self.log)?;
        Ok(())
    }
}

fn replace_directory(target: &Path, source: &Path) -> io::Result<()> {
    if target.exists() {
        fs::remove_dir_all(target)?;
    }
    let copied = Command::new("cp")
        .arg("-R")
        .args([source, target])
        .status()?;
    if !copied.success() {
        let cause = format!("cannot copy {}: {copied}", source.display());
        return Err(io::Error::other(cause));
    }
    Ok(())
}
