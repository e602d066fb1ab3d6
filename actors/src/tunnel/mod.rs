//! The way to a member that the hub cannot dial.
//!
//! A relay on the member opens a WebSocket to the leader of each shard. Within it the roles are reversed: the operator is an
//! HTTP/2 client, and the relay is the server, which passes each request on to its own API server.

mod certificate;
mod channel;
mod listener;
mod registry;
mod relay;
mod shards;
mod wire;

pub(crate) use listener::Listener;
pub(crate) use registry::Tunnels;
pub use relay::Relay;
