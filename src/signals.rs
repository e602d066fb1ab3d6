use tokio::signal::unix::{SignalKind, signal};

/// Completes on SIGTERM or SIGINT. The handlers are in place when this returns.
pub fn stop_requested() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
