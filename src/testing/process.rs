//! Child processes and directories that cannot outlive the test, even if it is killed.
//!
//! No destructor runs on a signal. So each has a keeper: a shell in a process group of its own,
//! which waits for the end of a pipe that only this process holds open, and then cleans up.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

/// Runs the command, prints its id, kills it when standard input ends, and exits as it does.
const PROCESS_KEEPER: &str = r#"exec 3<&0; "$@" </dev/null >&2 3<&- & child=$!; echo $child
(read -r _ <&3; kill -KILL $child) >/dev/null 2>&1 & guard=$!
wait $child; code=$?; kill $guard 2>/dev/null; exit $code"#;
/// Processes may still be writing as they die, so it tries a few times.
const DIRECTORY_KEEPER: &str =
    r#"read -r done; for _ in 1 2 3; do rm -rf "$1"; [ -n "$done" ] && break; sleep 1; done"#;
/// Shells add the number of the signal to this.
const KILLED_BY_SIGNAL: i32 = 128;

fn keeper(script: &str) -> Command {
    let mut command = Command::new("sh");
    command
        .args(["-c", script, "sh"])
        .stdin(Stdio::piped())
        .process_group(0);
    command
}

/// A running program, which is killed when this is dropped or this process ends in any way.
///
/// ```no_run
/// use watchkeeper::testing::{Process, find_binary};
///
/// # fn demo(log: &std::path::Path) -> std::io::Result<()> {
/// let mut sleeper = Process::spawn(&find_binary("sleep")?, ["60"], log)?;
/// sleeper.signal("TERM")?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Process {
    keeper: Child,
    id: u32,
    log: PathBuf,
}

impl Process {
    /// Starts a program with its output appended to `log`, and without `KUBECONFIG`.
    ///
    /// # Errors
    /// When the log cannot be opened or no shell can be started.
    pub fn spawn(
        program: &Path,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
        log: &Path,
    ) -> io::Result<Self> {
        let output = File::options().create(true).append(true).open(log)?;
        let mut command = keeper(PROCESS_KEEPER);
        command
            .arg(program)
            .args(arguments)
            .env("KUBECONFIG", "/dev/null")
            .stdout(Stdio::piped())
            .stderr(output);
        let mut keeper = command.spawn()?;
        let mut id = String::new();
        if let Some(output) = keeper.stdout.take() {
            BufReader::new(output).read_line(&mut id)?;
        }
        Ok(Self {
            keeper,
            id: id.trim().parse().map_err(io::Error::other)?,
            log: log.into(),
        })
    }

    /// The program's process id.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Sends a signal by name, such as `TERM`, `STOP` or `CONT`, unless the program has ended.
    ///
    /// # Errors
    /// When no shell can be started.
    pub fn signal(&mut self, name: &str) -> io::Result<()> {
        if self.exit_code().is_none() {
            // `kill` is built into every shell, but is not installed everywhere as a program.
            Command::new("sh")
                .args(["-c", r#"kill -s "$1" "$2""#, "sh", name])
                .arg(self.id.to_string())
                .status()?;
        }
        Ok(())
    }

    /// Ends it, and waits until it has ended.
    pub(super) fn kill(&mut self) -> io::Result<()> {
        // Waiting closes the keeper's standard input.
        self.keeper.wait()?;
        Ok(())
    }

    /// Its exit code once it has ended; 128 and more stand for a signal.
    pub fn exit_code(&mut self) -> Option<i32> {
        let status = self.keeper.try_wait().ok()??;
        Some(status.code().unwrap_or(KILLED_BY_SIGNAL))
    }

    /// All that it has printed, or why its log cannot be read.
    pub fn log(&self) -> String {
        match std::fs::read(&self.log) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into(),
            Err(error) => format!("cannot read {}: {error}", self.log.display()),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

/// A scratch directory, which is removed when this is dropped or this process ends in any way.
#[derive(Debug)]
pub(super) struct Directory {
    pub path: PathBuf,
    keeper: Child,
}

impl Directory {
    pub fn new() -> io::Result<Self> {
        let directory = tempfile::Builder::new().prefix("watchkeeper-").tempdir()?;
        let keeper = keeper(DIRECTORY_KEEPER)
            .arg(directory.path())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self {
            path: directory.keep(),
            keeper,
        })
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // This tells the keeper that nothing writes any more, so that it need not try again.
        if let Some(input) = &mut self.keeper.stdin {
            let _ = input.write_all(b"done\n");
        }
        let _ = self.keeper.wait();
    }
}
