//! Child processes and directories that cannot outlive the test, even if it is killed.
//!
//! No destructor runs on a signal. So each has a keeper: a shell in a process group of its own,
//! which waits for the end of a pipe that only this process holds open, and then cleans up.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs::File,
    io::{self, BufRead, BufReader},
    net::{Ipv4Addr, TcpListener},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use parking_lot::Mutex;

/// Runs the command, prints its id, kills it when standard input ends, and exits as it does.
const PROCESS_KEEPER: &str = r#"exec 3<&0; "$@" </dev/null >&2 3<&- & child=$!; echo $child
(read -r _ <&3; kill -KILL $child) >/dev/null 2>&1 & guard=$!
wait $child; code=$?; kill $guard 2>/dev/null; exit $code"#;
/// Processes may still be writing as they die, so it tries a few times.
const DIRECTORY_KEEPER: &str =
    r#"read -r done; for _ in 1 2 3; do rm -rf "$1"; [ -n "$done" ] && break; sleep 1; done"#;

fn keeper(script: &str) -> Command {
    let mut command = Command::new("sh");
    command
        .args(["-c", script, "sh"])
        .stdin(Stdio::piped())
        .process_group(0);
    command
}

/// A running program, which is killed when this is dropped or this process ends in any way.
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
        let (mut keeper, mut id) = (command.spawn()?, String::new());
        keeper
            .stdout
            .take()
            .map(|output| BufReader::new(output).read_line(&mut id))
            .transpose()?;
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
            Command::new("sh")
                .args([
                    "-c",
                    r#"kill -s "$1" "$2""#,
                    "sh",
                    name,
                    &self.id.to_string(),
                ])
                .status()?;
        }
        Ok(())
    }

    /// Its exit code once it has ended; 128 and more stand for a signal.
    pub fn exit_code(&mut self) -> Option<i32> {
        self.keeper
            .try_wait()
            .ok()?
            .map(|status| status.code().unwrap_or(128))
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Waiting closes the keeper's standard input.
        let _ = self.keeper.wait();
    }
}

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
        let _ = self
            .keeper
            .stdin
            .as_mut()
            .map(|input| io::Write::write_all(input, b"done\n"));
        let _ = self.keeper.wait();
    }
}

/// Finds a program in `$KUBEBUILDER_ASSETS`, or else on `PATH`. A path is taken as it is.
///
/// # Errors
/// When it is in neither.
pub fn find_binary(name: impl AsRef<Path>) -> io::Result<PathBuf> {
    let places = ["KUBEBUILDER_ASSETS", "PATH"]
        .map(|variable| std::env::var_os(variable).unwrap_or_default());
    let found = places
        .iter()
        .flat_map(std::env::split_paths)
        .map(|place| place.join(&name))
        .find(|path| path.is_file());
    let name = name.as_ref().display();
    let help = format!(
        "{name} is not in KUBEBUILDER_ASSETS or on PATH; watchkeeper's scripts/tools.sh installs it"
    );
    found.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, help))
}

/// A loopback port that is free, and that this process has not handed out before. It is below the
/// range of outgoing connections, so none of those takes it while its server restarts.
///
/// # Errors
/// When there is none.
pub fn free_port() -> io::Result<u16> {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let mut random = fastrand::Rng::with_seed(fastrand::u64(..) ^ u64::from(std::process::id()));
    let is_free = |port: &u16| {
        GIVEN.lock().insert(*port) && TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok()
    };
    (0..1000)
        .map(|_| random.u16(12000..32000))
        .find(is_free)
        .ok_or_else(|| io::Error::other("no free loopback port"))
}
