//! Accepts connections and serves HTTP on them.

use super::{
    connections::{Connections, ObservedBody},
    read_limit::LimitedReader,
};
use crate::{config::Config, platform::descriptors};
use futures_util::{FutureExt, future::Abortable};
use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
};
use std::time::Duration;
use tokio::{
    net::{TcpListener, TcpSocket},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tower::Service;

const REQUEST_DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
/// Bounds each connection's buffers, and so also a request's URL and headers.
const BUFFER_BYTES: usize = 32 << 10;

pub fn bind_listener(address: std::net::SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(4096)
}

pub async fn serve_connections(
    listener: TcpListener,
    router: axum::Router,
    config: Config,
    stop: CancellationToken,
) {
    // An upload can also hold a file, and deliveries need descriptors too.
    let connections = Connections::new(config.max_connections.min(*descriptors::LIMIT / 3));
    let (graceful, mut http) = (GracefulShutdown::new(), http1::Builder::new());
    // The wait for a request's headers is also how long an idle connection is kept.
    http.timer(TokioTimer::new())
        .header_read_timeout(config.idle_timeout)
        .max_buf_size(BUFFER_BYTES);
    let accept = async || {
        let (stream, _) = listener.accept().await?;
        std::io::Result::Ok((stream, connections.acquire_slot().await))
    };
    while let Some(accepted) = stop.run_until_cancelled(accept()).await {
        let (stream, (slot, eviction)) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(
                    %error,
                    "cannot accept a connection; is the limit on open files too low?"
                );
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        _ = stream.set_nodelay(true);
        // A client that stops reading would keep its response's share of the budget.
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(Duration::from_secs(30)));
        let (router, activity) = (router.clone(), slot.activity.clone());
        let service = service_fn(move |request: Request<Incoming>| {
            let activity = activity.clone();
            activity.mark_request_started();
            let request = request.map(|body| ObservedBody {
                body,
                activity: activity.clone(),
            });
            router
                .clone()
                .call(request)
                .inspect(move |_| activity.mark_request_ended())
        });
        let (reader, writer) = stream.into_split();
        let stream = tokio::io::join(LimitedReader::new(reader, graceful.count()), writer);
        let connection = graceful.watch(http.serve_connection(TokioIo::new(stream), service));
        tokio::spawn(Abortable::new(connection, eviction).map(|_| drop(slot)));
    }
    drop(listener);
    _ = timeout(REQUEST_DRAIN_TIMEOUT, graceful.shutdown()).await;
}
