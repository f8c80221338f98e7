//! The signals that ask a process to stop.

/// Resolves at the first SIGTERM or Ctrl-C after this call, which has to be inside a tokio runtime.
///
/// ```no_run
/// # async fn demo() {
/// # async fn serve() {}
/// tokio::select! {
///     () = serve() => {}
///     () = watchkeeper::controller::shutdown_signal() => println!("stopping"),
/// }
/// # }
/// ```
pub fn shutdown_signal() -> impl Future<Output = ()> + Send + use<> {
    // The handlers are installed here, so that a signal before the first poll is not missed.
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        [SignalKind::terminate(), SignalKind::interrupt()].map(signal)
    };
    async {
        #[cfg(unix)]
        if let [Ok(mut terminate), Ok(mut interrupt)] = signals {
            tokio::select! {
                _ = terminate.recv() => return,
                _ = interrupt.recv() => return,
            }
        }
        // Failing to listen is no request to stop.
        if tokio::signal::ctrl_c().await.is_err() {
            std::future::pending().await
        }
    }
}
