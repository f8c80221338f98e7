//! The signals that ask a process to stop.

/// Resolves at the first SIGTERM or Ctrl-C after this call, which has to be inside a tokio runtime.
pub fn shutdown_signal() -> impl Future<Output = ()> + Send + use<> {
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        [SignalKind::terminate(), SignalKind::interrupt()].map(signal)
    };
    async {
        #[cfg(unix)]
        if let [Ok(mut terminate), Ok(mut interrupt)] = signals {
            return tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () };
        }
        if tokio::signal::ctrl_c().await.is_err() {
            std::future::pending().await
        }
    }
}
