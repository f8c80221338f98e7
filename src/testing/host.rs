//! What a test needs from its machine: programs, and free ports.

use std::{
    collections::BTreeSet,
    env, io,
    net::{Ipv4Addr, TcpListener},
    ops::Range,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;

const GET_BINARIES: &str = "get it with: micromamba create -y -p ~/.kube-assets -c conda-forge \
    etcd kubernetes-server && export KUBEBUILDER_ASSETS=~/.kube-assets/bin";
const PORTS: Range<u16> = 12000..32000;
const PORT_TRIES: usize = 1000;

/// Finds a program in `$KUBEBUILDER_ASSETS`, or else on `PATH`. A path is taken as it is.
///
/// # Errors
/// When it is in neither.
pub fn find_binary(name: impl AsRef<Path>) -> io::Result<PathBuf> {
    let name = name.as_ref();
    for variable in ["KUBEBUILDER_ASSETS", "PATH"] {
        let directories = env::var_os(variable).unwrap_or_default();
        for directory in env::split_paths(&directories) {
            let path = directory.join(name);
            if path.is_file() {
                return Ok(path);
            }
        }
    }
    let way = match name.to_str() {
        Some("etcd" | "kube-apiserver" | "kube-controller-manager" | "kubectl") => GET_BINARIES,
        _ => "watchkeeper's scripts/tools.sh installs what its own tests need",
    };
    let help = format!(
        "{} is not in KUBEBUILDER_ASSETS or on PATH; {way}",
        name.display()
    );
    Err(io::Error::new(io::ErrorKind::NotFound, help))
}

/// A loopback port that is free, and that this process has not handed out before. It is below the
/// range of outgoing connections, so none of those takes it while its server restarts.
///
/// # Errors
/// When there is none.
pub fn free_port() -> io::Result<u16> {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let mut random = fastrand::Rng::with_seed(fastrand::u64(..) ^ u64::from(std::process::id()));
    for _ in 0..PORT_TRIES {
        let port = random.u16(PORTS);
        let is_new = GIVEN.lock().insert(port);
        if is_new && TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() {
            return Ok(port);
        }
    }
    Err(io::Error::other("no free loopback port"))
}
