//! What a member's own record on the hub calls for: its finalizer, its ClusterProfile and its departure.

use crate::{api::OnLeave, config::Config, hub::MemberRecord};

#[derive(Debug, PartialEq)]
pub enum Registration {
    UpToDate,
    AddFinalizer,
    Publish,
    /// Its copies have to go first, unless fleetsync is being uninstalled.
    Evacuate,
    /// Withdraw its ClusterProfile, and take the finalizer off.
    Release,
}

/// Only the main shard writes to the record, but each removes its own copies.
pub fn registration(record: &MemberRecord, config: &Config, has_copies: bool) -> Registration {
    let (publishes, has_finalizer) = (config.cluster_profiles.enabled, record.metadata.has_finalizer());
    match (record.departure(), &record.spec) {
        (Some(OnLeave::Delete), _) if has_copies => Registration::Evacuate,
        _ if !config.hub.shard.is_main() => Registration::UpToDate,
        (None, Ok(_)) if publishes && has_finalizer => Registration::Publish,
        (None, Ok(spec)) if publishes || spec.on_leave == OnLeave::Delete => {
            if has_finalizer {
                Registration::UpToDate
            } else {
                Registration::AddFinalizer
            }
        }
        (None, Ok(_)) | (Some(_), _) if has_finalizer => Registration::Release,
        _ => Registration::UpToDate,
    }
}
