//! Serves HTTP connections, and closes those of clients that stall.

use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::serve::Listener;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio_io_timeout::TimeoutStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;
use tower_http::timeout::TimeoutBody;

use super::tls::TlsListener;

/// How long a client may take for the head of a request, leave a connection idle, pause within a body, or leave an
/// answer unread.
pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(60);

/// Accepts connections until `closing` is cancelled, and then waits for the requests that are open.
pub async fn serve(mut listener: TlsListener, router: Router, timeout: Duration, closing: CancellationToken) {
    let connections = TaskTracker::new();
    while let Some((stream, peer)) = closing.run_until_cancelled(listener.accept()).await {
        let (router, closing) = (router.clone(), closing.clone());
        let answer = hyper::service::service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            router.clone().oneshot(request.map(|body| TimeoutBody::new(timeout, body)))
        });
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(timeout));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(timeout);
        let connection = http.serve_connection(TokioIo::new(Box::pin(stream)), answer);
        connections.spawn(async move {
            let mut connection = std::pin::pin!(connection);
            if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                _ = connection.await;
            }
        });
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

#[cfg(test)]
mod tests {
    use axum::body::{Body, Bytes};
    use axum::routing::{get, post};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};

    use super::*;

    const TIMEOUT: Duration = Duration::from_millis(300);

    /// Sends `request`, waits for `pause`, and returns the start of the answer once the server has closed the connection.
    async fn exchange(request: &str, pause: Duration) -> String {
        let slow = async || {
            tokio::time::sleep(3 * TIMEOUT).await;
            "late"
        };
        let endless =
            async || Body::from_stream(futures::stream::repeat_with(|| std::io::Result::Ok("x".repeat(4096))));
        let router = Router::new()
            .route("/", post(async |_: Bytes| "ok"))
            .route("/slow", get(slow))
            .route("/endless", get(endless));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        tokio::spawn(serve(TlsListener::new(listener, None), router, TIMEOUT, CancellationToken::new()));
        client.write_all(request.as_bytes()).await.unwrap();
        tokio::time::sleep(pause).await;
        let mut answer = Vec::new();
        let count = client.take(1 << 28).read_to_end(&mut answer).await;
        assert!(count.is_err() || answer.len() < 1 << 28, "the connection stays open");
        String::from_utf8_lossy(&answer[..answer.len().min(12)]).into_owned()
    }

    #[tokio::test]
    async fn a_client_that_stalls_is_cut_off_and_a_slow_answer_is_not() {
        let answers = tokio::join!(
            exchange("", Duration::ZERO),
            exchange("GET / HTTP/1.1\r\nHost: a", Duration::ZERO),
            exchange("POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf", Duration::ZERO),
            exchange("GET /slow HTTP/1.1\r\n\r\n", Duration::ZERO),
            exchange("GET /endless HTTP/1.1\r\n\r\n", 10 * TIMEOUT),
        );
        assert_eq!(<[String; 5]>::from(answers), ["", "", "HTTP/1.1 400", "HTTP/1.1 200", "HTTP/1.1 200"]);
    }
}
