//! What a relay and an operator agree on. Relays of earlier releases speak it too: add to it, and change nothing.

use std::{future::ready, io, time::Duration};

use futures::{SinkExt, StreamExt, TryStreamExt};
use hyper::{body::Bytes, upgrade::Upgraded};
use hyper_util::rt::TokioIo;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        protocol::{Role, WebSocketConfig},
    },
};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};

/// The WebSocket's subprotocol.
pub const PROTOCOL: &str = "v1.tunnel.fleetsync.dev";
/// The header in which a relay names its member. The token goes in `Authorization`.
pub const MEMBER: &str = "fleetsync-member";
/// The header that names shards by their Leases, with commas between. A relay that dials lists those that it has a
/// tunnel to. The operator answers with its own, and later sends all that have a leader to [`SHARDS_PATH`].
pub const SHARDS: &str = "fleetsync-shards";
pub const SHARDS_PATH: &str = "/fleetsync.dev/shards";
/// The header of an answer that the relay has made itself, since its API server gave none. It says why.
pub const FAILURE: &str = "fleetsync-failure";

/// Each end pings after this much silence, which also keeps the mappings of a NAT alive.
pub const PING_INTERVAL: Duration = Duration::from_secs(5);
pub const PING_TIMEOUT: Duration = Duration::from_secs(10);

/// How much of one answer or request may be on its way.
pub const STREAM_WINDOW: u32 = 256 * 1024;
/// So large that answers which nobody reads, such as a paused `logs -f`, hold up no other.
pub const CONNECTION_WINDOW: u32 = 1 << 30;

const MAX_MESSAGE_BYTES: usize = 256 * 1024;

pub fn shards_in(headers: &http::HeaderMap) -> impl Iterator<Item = &str> {
    let list = headers.get(SHARDS).and_then(|list| list.to_str().ok()).unwrap_or_default();
    list.split(',').filter(|shard| !shard.is_empty())
}

/// The bytes of a WebSocket's binary messages, as one stream in each direction.
pub async fn byte_stream(socket: Upgraded, role: Role) -> impl hyper::rt::Read + hyper::rt::Write + Send + Unpin {
    // The default buffers take 256 KiB for each tunnel.
    let limits = WebSocketConfig::default().read_buffer_size(4096).write_buffer_size(4096);
    let limits = limits.max_frame_size(Some(MAX_MESSAGE_BYTES)).max_message_size(Some(MAX_MESSAGE_BYTES));
    let (outgoing, incoming) = WebSocketStream::from_raw_socket(TokioIo::new(socket), role, Some(limits)).await.split();
    let incoming = incoming.try_filter(|message| ready(message.is_binary())).map_ok(Message::into_data);
    let outgoing =
        outgoing.sink_map_err(io::Error::other).with(|bytes: Bytes| ready(io::Result::Ok(Message::Binary(bytes))));
    let reader = StreamReader::new(incoming.map_err(io::Error::other));
    TokioIo::new(tokio::io::join(reader, SinkWriter::new(CopyToBytes::new(outgoing))))
}
